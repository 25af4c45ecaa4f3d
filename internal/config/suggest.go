package config

import (
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// suggest ends an error with the candidate that word most resembles, if it resembles any.
func suggest(word string, candidates []string) string {
	word = strings.ToLower(word)
	best, least := "", math.MaxInt
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		isTypo := distance <= max(2, len(lower)/3) && distance < len(word)
		isPart := len(word) >= 4 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		if (isTypo || isPart) && distance < least {
			best, least = candidate, distance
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
