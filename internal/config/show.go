package config

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Equal reports whether both hold the same value for every key.
func (s Settings) Equal(other Settings) bool { return s.String() == other.String() }

// String returns the settings as a config file.
func (s Settings) String() string {
	var file strings.Builder
	for _, setting := range s.LogValue().Group() {
		separator := ": "
		if setting.Key == "overrides" && len(s.Overrides) > 0 {
			separator = ":\n  "
		}
		file.WriteString(setting.Key + separator + setting.Value.String() + "\n")
	}
	return file.String()
}

// LogValue logs the settings under the names of their keys.
func (s Settings) LogValue() slog.Value {
	var attrs []slog.Attr
	keys, fields := fieldsOf(reflect.ValueOf(s))
	for _, key := range keys {
		shown := showNested(fields[key])
		switch {
		case key == "journalMaxSize":
			shown = resource.NewQuantity(s.JournalMaxSize, resource.BinarySI).String()
		case shown == "":
			shown = "[]"
		case key == "overrides":
			shown = "- " + strings.Join(showItems(fields[key]), "\n  - ")
		}
		attrs = append(attrs, slog.String(key, shown))
	}
	return slog.GroupValue(attrs...)
}

// showNested spells a value as YAML on one line. It is empty for one that is nil, or holds nothing.
func showNested(value reflect.Value) string {
	value = reflect.Indirect(value)
	if !value.IsValid() {
		return ""
	}
	var pairs []string
	switch keys, fields := fieldsOf(value); {
	case keys != nil:
		for _, key := range keys {
			if shown := showNested(fields[key]); shown != "" {
				pairs = append(pairs, key+": "+shown)
			}
		}
		return enclose("{", pairs, "}")
	case value.Kind() == reflect.Map:
		labels := value.Interface().(map[string]string)
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			pairs = append(pairs, fmt.Sprintf("%q: %q", key, labels[key]))
		}
		return enclose("{", pairs, "}")
	case value.Kind() == reflect.Slice:
		return enclose("[", showItems(value), "]")
	case value.Type() == reflect.TypeFor[string]():
		return strconv.Quote(value.String())
	default:
		return fmt.Sprint(value.Interface())
	}
}

func showItems(list reflect.Value) (items []string) {
	for _, item := range list.Seq2() {
		items = append(items, showNested(item))
	}
	return items
}

func enclose(opening string, items []string, closing string) string {
	if len(items) == 0 {
		return ""
	}
	return opening + strings.Join(items, ", ") + closing
}
