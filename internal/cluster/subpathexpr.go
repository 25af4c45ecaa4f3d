package cluster

import (
	"cmp"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// unknownValue stands for a variable that only kubelet can resolve. No path has it.
const unknownValue = "\x00"

// ExpandSubPath expands a subPathExpr as far as the pod's own fields allow, and stops before the first
// directory that needs more. If USER comes from a Secret, "homes/u-$(USER)/data" gives "homes/".
func ExpandSubPath(expr string, pod *corev1.Pod, container *corev1.Container) (known string, whole bool) {
	values := map[string]string{}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			values[variable.Name] = expand(variable.Value, values)
		case from.FieldRef != nil:
			values[variable.Name] = cmp.Or(podField(pod, from.FieldRef.FieldPath), unknownValue)
		default:
			values[variable.Name] = unknownValue
		}
	}
	known, _, cut := strings.Cut(expand(expr, values), unknownValue)
	if cut {
		known, _ = path.Split(known)
	}
	return strings.Clone(known), !cut
}

// expand replaces each $(NAME), and $$ by $, as kubelet does. What follows an
// unknown value is left out, as is what would make a path too long to mount.
func expand(s string, values map[string]string) string {
	const pathMax = 4096
	var out strings.Builder
	for {
		before, after, found := strings.Cut(s, "$")
		out.WriteString(before)
		name, rest, closed := strings.Cut(after, ")")
		switch {
		case out.Len() > pathMax:
			return unknownValue
		case !found:
			return out.String()
		case closed && strings.HasPrefix(name, "("):
			value, known := values[name[1:]]
			if !known { // It may come from envFrom, or be a Service's.
				return out.String() + unknownValue
			}
			out.WriteString(value)
			s = rest
		default:
			out.WriteByte('$')
			s = strings.TrimPrefix(after, "$")
		}
	}
}

// podField returns a field of the downward API, or "". Labels and annotations
// are taken as they are now, though they may have changed since the mount.
func podField(pod *corev1.Pod, field string) string {
	if key, ok := strings.CutPrefix(field, "metadata.labels['"); ok {
		return pod.Labels[strings.TrimSuffix(key, "']")]
	}
	if key, ok := strings.CutPrefix(field, "metadata.annotations['"); ok {
		return pod.Annotations[strings.TrimSuffix(key, "']")]
	}
	return map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "metadata.uid": string(pod.UID),
		"spec.nodeName": pod.Spec.NodeName, "spec.serviceAccountName": pod.Spec.ServiceAccountName,
	}[field]
}
