package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// decoder fills a struct from YAML's nodes, by the json tags that Kubernetes' types have too.
// Node.Decode would read a bare "mode:" as the default, and name no key in a value's error.
//
// A path names a value in errors, such as "overrides[0]: match: drivers".
type decoder struct {
	file   string
	faults []error
	// values and size count what was read, with aliases expanded, since a small file can expand to gigabytes.
	values, size int
}

func (d *decoder) faultf(at *yaml.Node, format string, args ...any) {
	d.faults = append(d.faults, fmt.Errorf("%s: line %d: %w", d.file, at.Line, fmt.Errorf(format, args...)))
}

// count adds one value of that size to what was read.
func (d *decoder) count(size int) {
	d.values++
	d.size += size
}

func (d *decoder) overLimit() bool { return d.values > maxValues || d.size > maxFileSize }

// fieldsOf returns a struct's keys in order, and their fields. Any other value has none.
func fieldsOf(value reflect.Value) (keys []string, fields map[string]reflect.Value) {
	if value.Kind() != reflect.Struct {
		return nil, nil
	}
	fields = map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
			fields[key] = value.FieldByIndex(field.Index)
		}
	}
	return keys, fields
}

// decode reads a node into dst. key picks the parser for a single value or the items of a list; see parseValue.
func (d *decoder) decode(node *yaml.Node, path, key string, dst reflect.Value) {
	if dst.Kind() == reflect.Pointer {
		dst.Set(reflect.New(dst.Type().Elem()))
		dst = dst.Elem()
	}
	switch keys, _ := fieldsOf(dst); {
	case keys != nil:
		d.decodeStruct(node, path+": ", dst)
	case key == "claimAnnotations":
		d.replaceNames(node, path, key, dst.Addr().Interface().(*[]string))
	case dst.Type() == reflect.TypeFor[[]string]():
		d.decodeNames(node, path, key, dst.Addr().Interface().(*[]string))
	case dst.Kind() == reflect.Slice:
		d.decodeEntries(node, path, key, dst)
	case dst.Kind() == reflect.Map:
		dst.Set(reflect.ValueOf(d.decodeLabels(node, path)))
	case isNull(node):
		d.faultf(node, "%s has no value; give one, or remove the line", path)
	case node.Kind != yaml.ScalarNode:
		d.faultf(node, "%s takes a single value", path)
	default:
		if value, ok := d.parse(node, path, key, strings.TrimSpace(node.Value)); ok {
			dst.Set(reflect.Indirect(reflect.ValueOf(value)))
		}
	}
}

func (d *decoder) parse(at *yaml.Node, path, key, written string) (value any, ok bool) {
	value, err := parseValue(key, written)
	if err != nil {
		d.faultf(at, "%s: %s %w", path, text.Quote(written), err)
	}
	return value, err == nil
}

func (d *decoder) decodeStruct(mapping *yaml.Node, prefix string, dst reflect.Value) {
	keys, fields := fieldsOf(dst)
	if mapping.Kind != yaml.MappingNode {
		d.faultf(mapping, "%sexpected keys with values; the keys are %s", prefix, strings.Join(keys, ", "))
		return
	}
	faultsBefore := len(d.faults)
	d.eachPair(mapping, prefix, func(key, value *yaml.Node) {
		field, known := fields[key.Value]
		if !known {
			d.faultf(key, "%sunknown key %s%s", prefix, text.Quote(key.Value), keyHint(key.Value, keys))
			return
		}
		faults := len(d.faults)
		d.decode(value, prefix+key.Value, key.Value, field)
		// Under match, an empty condition such as "drivers: []" could mean every volume or none.
		isEmptyCondition := dst.Type() == reflect.TypeFor[Match]() && showNested(field) == ""
		if isEmptyCondition && len(d.faults) == faults {
			d.faultf(key, "%s%s is empty; name at least one, or remove the key", prefix, key.Value)
		}
	})
	if len(d.faults) > faultsBefore {
		return
	}
	if part, ok := dst.Addr().Interface().(completer); ok {
		if err := part.complete(); err != nil {
			d.faultf(mapping, "%s%w", prefix, err)
		}
	}
}

// completer is a struct that is checked as a whole, once its fields have been read without a fault.
type completer interface{ complete() error }

// eachPair visits each key of a mapping once.
func (d *decoder) eachPair(mapping *yaml.Node, prefix string, visit func(key, value *yaml.Node)) {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		d.count(len(key.Value) + len(value.Value))
		switch first, repeated := lines[key.Value]; {
		case d.overLimit():
			return
		case repeated:
			d.faultf(key, "%s%s is already set on line %d", prefix, text.Printable(key.Value), first)
		default:
			lines[key.Value] = key.Line
			visit(key, value)
		}
	}
}

func (d *decoder) decodeLabels(mapping *yaml.Node, path string) map[string]string {
	if mapping.Kind != yaml.MappingNode {
		d.faultf(mapping, `%s takes labels with their values, such as {pilot: "true"}`, path)
		return nil
	}
	labels := map[string]string{}
	d.eachPair(mapping, path+": ", func(key, value *yaml.Node) {
		var label string
		d.parse(key, path, "key", key.Value)
		d.decode(value, path+": the label "+text.Quote(key.Value), "values", reflect.ValueOf(&label).Elem())
		labels[key.Value] = label
	})
	return labels
}

// decodeEntries reads a list of structs: overrides or matchExpressions.
func (d *decoder) decodeEntries(list *yaml.Node, path, key string, dst reflect.Value) {
	switch {
	case key == "overrides" && isNull(list):
		return
	case list.Kind != yaml.SequenceNode:
		d.faultf(list, `%s takes a list; begin each entry with "- "`, path)
		return
	case key == "overrides" && len(list.Content) > maxOverrides:
		d.faultf(list, "%s is over the limit of %d entries", path, maxOverrides)
		return
	}
	for i, node := range list.Content {
		d.count(0)
		if d.overLimit() {
			return
		}
		faults := len(d.faults)
		entry := reflect.New(dst.Type().Elem()).Elem()
		d.decodeStruct(resolve(node), fmt.Sprintf("%s[%d]: ", path, i), entry)
		dst.Set(reflect.Append(dst, entry))
		if len(d.faults) > faults {
			continue
		}
		var err error
		switch entry := entry.Interface().(type) {
		case Override:
			err = checkOverride(entry, i == len(list.Content)-1)
		case metav1.LabelSelectorRequirement:
			err = checkExpression(entry)
		}
		if err != nil {
			d.faultf(node, "%s[%d]: %w", path, i, err)
		}
	}
}

// replaceNames is for a list that replaces its default. It refuses a blank one, such as
// "" or a lone dash, which could mean the default or no names.
func (d *decoder) replaceNames(list *yaml.Node, path, key string, dst *[]string) {
	*dst = nil
	faults := len(d.faults)
	d.decodeNames(list, path, key, dst)
	emptyOnPurpose := list.Kind == yaml.SequenceNode && len(list.Content) == 0
	if *dst == nil && !emptyOnPurpose && len(d.faults) == faults {
		d.faultf(list, "%s has no value; give a list, [] for an empty one, or remove the line", path)
	}
}

// decodeNames adds a list's items to dst. One item needs no brackets.
func (d *decoder) decodeNames(list *yaml.Node, path, key string, dst *[]string) {
	inList := list.Kind == yaml.SequenceNode
	items := []*yaml.Node{list}
	if inList {
		items = list.Content
	}
	for _, item := range items {
		item = resolve(item)
		if item != list { // The list itself has been counted with its key.
			d.count(len(item.Value))
		}
		if d.overLimit() {
			return
		}
		for _, written := range d.splitNames(item, path, key, inList) {
			if d.overLimit() {
				return
			}
			if name, ok := d.parse(item, path, key, written); ok && !slices.Contains(*dst, name.(string)) {
				*dst = append(*dst, name.(string))
			}
		}
	}
}

// splitNames returns the names in one item. A namespace or a driver has no comma or space in its name,
// so "a, b" is two of them. A file name may have either, and a label's value may be empty, so those are never split.
func (d *decoder) splitNames(item *yaml.Node, path, key string, inList bool) []string {
	switch {
	case isNull(item):
		return nil
	case item.Kind != yaml.ScalarNode:
		d.faultf(item, "%s takes a list of names; quote one that has a colon or begins with a bracket", path)
		return nil
	case key != "exclude" && key != "values":
		names := strings.FieldsFunc(item.Value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		d.values += max(0, len(names)-1)
		return names
	case !inList && strings.ContainsAny(item.Value, ", \n"):
		d.faultf(item, "%s: %s could be one name or several; write a list, such as [a, b]", path, text.Quote(item.Value))
		return nil
	default:
		return []string{item.Value}
	}
}

// resolve follows a YAML alias.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}
