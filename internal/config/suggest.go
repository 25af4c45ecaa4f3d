package config

import (
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// suggest names the candidate that word is a slip for, if there is one.
func suggest(word string, candidates []string) string {
	word = strings.ToLower(word)
	best, least := "", 0
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		d := levenshtein.ComputeDistance(word, lower)
		near := d <= max(2, len(lower)/3) && d < len(word) ||
			len(word) >= 4 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if near && (best == "" || d < least) {
			best, least = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

// keyHint ends the error for an unknown key. One that is right elsewhere is most likely indented wrongly.
func keyHint(word string, keys []string) string {
	matchKeys, _ := fieldsOf(reflect.ValueOf(Match{}))
	overrideKeys, _ := fieldsOf(reflect.ValueOf(Override{}))
	switch hint := suggest(word, keys); {
	case slices.Contains(matchKeys, word) && !slices.Contains(keys, "overrides"):
		return "; it belongs under match"
	case slices.Contains(overrideKeys, word):
		return "; it belongs in an entry of overrides, beside match"
	case hint != "":
		return hint
	default:
		return "; the keys are " + strings.Join(keys, ", ")
	}
}
