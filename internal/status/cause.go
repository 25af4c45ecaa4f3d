//go:build linux

package status

import (
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// causeAt gives each pass Events of its own, by the time at which it began.
func causeAt(began time.Time) string { return began.UTC().Format(time.RFC3339Nano) }

// stableCause returns the part of a notice's cause whose change deserves a new Event.
func stableCause(notice scope.Notice) string {
	if !notice.Warns() {
		return ""
	}
	switch notice.State {
	case policy.Drifted: // Its cause is a few examples, which differ each time on a busy volume.
		return ""
	case policy.Failed, policy.Partial, policy.Refused, policy.Stalled:
		return errorWords(notice.Cause)
	default: // IDs count in a decision's cause: group 200 is another cause than group 300.
		return withoutModes(notice.Cause)
	}
}

// withoutModes turns "2770 0:200" into "0:200". Another node's pass takes the top
// from 0750 over 0770 to 2770, and the pod that it denies has one conflict all along.
func withoutModes(cause string) string {
	return regexp.MustCompile(`\b[0-7]{4} (\d+:\d+)`).ReplaceAllString(cause, "$1")
}

// errorWords returns the distinct words of an error's first sentence, without what differs
// from one try to the next: quoted file names, counts in parentheses, and words with a
// digit, such as times and addresses. EIO on "a" then equals EIO on "b", and not ENOSPC.
func errorWords(cause string) string {
	const quoted, inParentheses, withDigit = `"(\\.|[^"\\])*"`, `\(([^()]|\([^()]*\))*\)`, `[\w-]*\d[\pL\w-]*`
	cause = regexp.MustCompile(quoted).ReplaceAllString(cause, "") // First, since a name may hold a parenthesis.
	cause = regexp.MustCompile(inParentheses+"|"+withDigit).ReplaceAllString(cause, "")
	firstSentence, _, _ := strings.Cut(cause, ". ")
	words := strings.FieldsFunc(firstSentence, func(r rune) bool { return !unicode.IsLetter(r) })
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " ")
}
