package policy

import (
	"strings"
	"unicode/utf8"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// MaxEventMessage is the most characters that an Event's message has.
const MaxEventMessage = 400

// Subject names the scope at the start of a message.
func (r Request) Subject() string {
	switch {
	case r.Claim == nil:
		return "A volume of pod " + r.Pod.Namespace + "/" + r.Pod.Name
	case r.SubPath == "":
		return "Claim " + r.Claim.Namespace + "/" + r.Claim.Name
	default:
		return "Claim " + r.Claim.Namespace + "/" + r.Claim.Name + ", subPath " + text.Quote(r.SubPath)
	}
}

// EventMessage returns the subject, the cause and the first remedy. Long names cost the
// middle of the subject, and then of the cause. A remedy is given whole, or not at all.
func (r Request) EventMessage(v Verdict) string {
	const (
		minSubject, minCause = 45, 60
		punctuation          = len(": . ")
		seeRecord            = "The remedy is too long for an Event: see the claim's VolumeOwnership (kubectl get vown -o yaml)."
	)
	length := utf8.RuneCountInString
	subject, cause, remedy := r.Subject(), text.Printable(strings.TrimSuffix(v.Cause, ".")), text.Printable(v.Remedy)
	if min(length(subject), minSubject)+min(length(cause), minCause)+punctuation+length(remedy) > MaxEventMessage {
		remedy = seeRecord
	}
	room := MaxEventMessage - punctuation - length(remedy)
	subject = text.Shorten(subject, max(room-length(cause), minSubject))
	cause = text.Shorten(cause, room-length(subject))
	return strings.TrimSpace(subject + ": " + cause + ". " + remedy)
}
