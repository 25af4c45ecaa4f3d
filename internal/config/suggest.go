package config

import "strings"

// suggest names the candidate that word is a slip for, if there is one.
func suggest(word string, candidates []string) string {
	word = strings.ToLower(word)
	best, least := "", 0
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		d := distance(word, lower)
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

// distance counts the bytes to insert, delete or replace to make a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
