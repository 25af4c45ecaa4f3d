package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxFileSize is the most that a ConfigMap holds.
	maxFileSize = 1 << 20
	// These and maxFileSize bound the work, however often aliases repeat a value.
	maxValues    = 20_000
	maxValueSize = 1024
	// maxSeparators bounds YAML's tree, which is built before its values can be counted.
	maxSeparators = 3 * maxValues
	// maxFaults keeps the error for a wholly wrong file short enough for an Event.
	maxFaults = 8
)

// Load reads a config file. Its error lists the faults with their lines.
func Load(path string) (Settings, error) {
	f, err := os.Open(path)
	if err != nil {
		return Settings{}, fmt.Errorf("reading the config file: %w", err)
	}
	defer func() { _ = f.Close() }()
	return Read(path, f)
}

// Read is Load for a stream, which errors call by name.
func Read(name string, r io.Reader) (Settings, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return Settings{}, fmt.Errorf("reading the config file: %w", err)
	}
	if len(raw) > maxFileSize {
		return Settings{}, fmt.Errorf("%s: over 1 MiB, so it is no config file", name)
	}
	source, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw)
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %w", name, err)
	}
	if bytes.Count(source, []byte("\n"))+bytes.Count(source, []byte(",")) > maxSeparators {
		return Settings{}, fmt.Errorf("%s: over the limit of %d lines and commas", name, maxSeparators)
	}
	return parse(name, source)
}

func parse(name string, source []byte) (Settings, error) {
	settings := Default()
	d := decoder{file: name}
	stream := yaml.NewDecoder(bytes.NewReader(source))
	seenDocument := false
	for {
		var document yaml.Node
		err := stream.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return Settings{}, syntaxError(name, source, err)
		}
		switch top := document.Content[0]; {
		case isNull(top):
			continue
		case seenDocument:
			d.faultf(top, "a second document begins here; put all settings in one")
		case top.Kind != yaml.MappingNode:
			d.faultf(top, `expected lines like "mode: Audit", with a colon and a space after the key`)
		case isManifest(top):
			d.faultf(top, "this is a Kubernetes manifest; give only what stands under the ConfigMap's config.yaml")
		default:
			d.decodeStruct(top, "", reflect.ValueOf(&settings).Elem())
		}
		seenDocument = true
	}
	if d.overLimit() {
		return Settings{}, fmt.Errorf("%s: over the limit of %d values or 1 MiB, with its aliases expanded", name, maxValues)
	}
	if more := len(d.faults) - maxFaults; more > 0 {
		d.faults = append(d.faults[:maxFaults], fmt.Errorf("and %d more", more))
	}
	if len(d.faults) > 0 {
		return Settings{}, errors.Join(d.faults...)
	}
	return settings, nil
}

func isManifest(mapping *yaml.Node) bool {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == "apiVersion" {
			return true
		}
	}
	return false
}

// syntaxError explains the common mistakes, for which the YAML library's message is of no help. Each is
// known by two regular expressions: one for a line of the file, and one for that message.
func syntaxError(name string, source []byte, err error) error {
	mistakes := []struct{ line, yamlSays, advice string }{
		{`\x00`, "", "not a text file, or UTF-16 without a byte order mark; save it as UTF-8"},
		{`^[^#"']*(^|[\s\[,])\*`, "alphabetic|anchor", "a value that begins with * needs quotes"},
		{`^ *\t`, "character that", "indent with spaces, not tabs"},
		{"^\\s*```", "", "remove the Markdown fence"},
		{`^\s*/[/*]`, "", "a comment begins with #"},
		{`^[^#"']*\x{a0}`, "", "type a plain space in place of the no-break space"},
	}
	lines := strings.Split(string(source), "\n")
	for _, mistake := range mistakes {
		i := slices.IndexFunc(lines, regexp.MustCompile(mistake.line).MatchString)
		if i >= 0 && regexp.MustCompile(mistake.yamlSays).MatchString(err.Error()) {
			return fmt.Errorf("%s: line %d: not valid YAML: %s", name, i+1, mistake.advice)
		}
	}
	return fmt.Errorf("%s: not valid YAML: %w", name, err)
}
