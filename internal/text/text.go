// Package text makes tenants' words safe to show in logs, Events and terminals.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const maxQuoted = 120

// Quote returns s in double quotes, with control characters and invalid UTF-8
// escaped. So are backticks, which mark the commands that admins may paste.
func Quote(s string) string {
	return strings.ReplaceAll(strconv.Quote(shorten(s)), "`", `\x60`)
}

// shorten cuts out the middle, since both ends of a path tell something.
func shorten(s string) string {
	if len(s) <= maxQuoted {
		return s
	}
	head, tail := maxQuoted/2, len(s)-maxQuoted/2
	for range utf8.UTFMax - 1 {
		if !utf8.RuneStart(s[head]) {
			head--
		}
		if !utf8.RuneStart(s[tail]) {
			tail++
		}
	}
	return s[:head] + "…" + s[tail:]
}

// Printable escapes whatever in s a terminal would act on rather than show. It
// is for sentences, such as errors, that may have a tenant's words inside.
func Printable(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// PrintableLines is Printable for a message of several lines. It indents all
// but the first, so that none can pass for a message of its own.
func PrintableLines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Printable(strings.TrimLeft(line, "\t"))
	}
	return strings.Join(lines, "\n  ")
}

// Shorten cuts out the middle of s, so that it has at most limit characters.
func Shorten(s string, limit int) string {
	runes := []rune(s)
	if len(runes) <= limit {
		return s
	}
	head := limit / 2
	return string(runes[:head]) + "…" + string(runes[len(runes)-(limit-head-1):])
}

// PrintableJSON finishes what encoding/json does for ASCII alone: a terminal also acts on U+009B and U+202E.
// What it returns decodes to the same value.
func PrintableJSON(encoded []byte) (escaped []byte) {
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
