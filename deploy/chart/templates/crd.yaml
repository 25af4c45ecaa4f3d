{{- /* A template, since Helm installs what is in crds/ but never on an upgrade. `make generate` writes the file. */ -}}
{{ .Files.Get "files/crd.yaml" | trimPrefix "---\n" }}
