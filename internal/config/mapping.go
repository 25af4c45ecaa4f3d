package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// readMapping reads a mapping into dst, and returns the lines of the keys that it states.
func readMapping[T any](p *parser, known []key[T], dst *T, mapping *yaml.Node) map[string]int {
	names := namesOf(known)
	if mapping.Kind != yaml.MappingNode {
		p.faultf(mapping, "expected keys with values; the keys are %s", strings.Join(names, ", "))
		return nil
	}
	return p.eachPair(mapping, func(name, value *yaml.Node) {
		i := slices.Index(names, name.Value)
		if i < 0 {
			p.faultf(name, "unknown key %s%s", text.Quote(name.Value), keyHint(name.Value, names))
			return
		}
		k := known[i]
		set := func(value string) error { return k.set(dst, value) }
		switch k.shape {
		case single:
			p.single(k.name, value, set)
		case nested:
			k.read(p, dst, value)
		default:
			if k.clear != nil && isBlank(value) { // It could mean the default, or an empty list.
				p.faultf(value, "%s has no value; give a list, [] for an empty one, or remove the line", k.name)
			} else if k.clear != nil {
				k.clear(dst)
			}
			p.list(k.name, k.shape, value, set)
		}
	})
}

// isBlank reports whether a list was left unfilled, as "" or a lone dash is. [] is empty on purpose.
func isBlank(list *yaml.Node) bool {
	hasText := func(item *yaml.Node) bool {
		item = resolve(item)
		return !isNull(item) && (item.Kind != yaml.ScalarNode || len(splitNames(item.Value)) > 0)
	}
	if list.Kind == yaml.SequenceNode {
		return len(list.Content) > 0 && !slices.ContainsFunc(list.Content, hasText)
	}
	return !hasText(list)
}

// eachPair visits each key of a mapping once, and returns their lines.
func (p *parser) eachPair(mapping *yaml.Node, visit func(name, value *yaml.Node)) map[string]int {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := pair[0], resolve(pair[1])
		switch first, repeated := lines[name.Value]; {
		case !p.spend(len(name.Value) + len(value.Value)):
			return lines
		case repeated:
			p.faultf(name, "%s is already set on line %d", text.Printable(name.Value), first)
		default:
			lines[name.Value] = name.Line
			visit(name, value)
		}
	}
	return lines
}

// inside has the faults that read finds begin with a nested value's name.
func (p *parser) inside(name string, read func()) {
	outer := p.within
	p.within += name + ": "
	read()
	p.within = outer
}

func namesOf[T any](keys []key[T]) []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	return names
}

func keyHint(word string, names []string) string {
	switch { // A key that is right elsewhere is most likely indented wrongly.
	case slices.Contains(namesOf(matchKeys()), word):
		if !slices.Contains(names, "overrides") {
			return "; it belongs under match"
		}
	case slices.Contains(namesOf(overrideKeys()), word):
		return "; it belongs in an entry of overrides, beside match"
	}
	if hint := suggest(word, names); hint != "" {
		return hint
	}
	return "; the keys are " + strings.Join(names, ", ")
}

func (p *parser) single(name string, value *yaml.Node, set func(string) error) {
	switch {
	case isNull(value):
		p.faultf(value, "%s has no value; give one, or remove the line", name)
	case value.Kind != yaml.ScalarNode:
		p.faultf(value, "%s takes a single value", name)
	default:
		p.set(name, value, strings.TrimSpace(value.Value), set)
	}
}

func (p *parser) list(name string, shape shape, value *yaml.Node, add func(string) error) {
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	for _, item := range items {
		switch item = resolve(item); {
		case item != value && !p.spend(len(item.Value)):
			return
		case isNull(item):
		case item.Kind != yaml.ScalarNode:
			p.faultf(item, "%s takes a list of names; quote one that has a colon or begins with a bracket", name)
		case shape == nameList:
			for i, word := range splitNames(item.Value) {
				if i > 0 && !p.spend(0) {
					return
				}
				p.set(name, item, word, add)
			}
		case value.Kind != yaml.SequenceNode && strings.ContainsAny(item.Value, ", \n"):
			p.faultf(item, "%s: %s could be one name or several; write a list, such as [a, b]", name, text.Quote(item.Value))
		default:
			p.set(name, item, item.Value, add)
		}
	}
}

func (p *parser) set(name string, at *yaml.Node, value string, set func(string) error) {
	var err error
	switch {
	case len(value) > maxValueSize:
		err = fmt.Errorf("is over the limit of %d bytes", maxValueSize)
	case strings.ContainsRune(value, utf8.RuneError): // The decoder's stand-in for a bad byte.
		err = errors.New("is not UTF-8; save the file as UTF-8")
	default:
		err = set(value)
	}
	if err != nil {
		p.faultf(at, "%s: %s %w", name, text.Quote(value), err)
	}
}
