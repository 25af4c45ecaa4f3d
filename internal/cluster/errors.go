package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	// ErrLoading means that the API has been asked, and has not answered yet.
	ErrLoading = errors.New("waiting for the API server")
	// ErrAbsent means that the API has no such object.
	ErrAbsent = errors.New("does not exist")
)

type failedRequestError struct{ error }

func (e failedRequestError) Unwrap() error { return e.error }

// requestError says what was asked and, if it was denied, which rule is missing.
func requestError(verb, resource string, err error) error {
	if lacksRule(err, verb) {
		return failedRequestError{fmt.Errorf("the agent needs the RBAC rule to %s %s: %w", verb, resource, err)}
	}
	return failedRequestError{fmt.Errorf("cannot %s %s: %w", verb, resource, err)}
}

// Unanswered reports whether an error comes from a request that has failed or is still under way.
func Unanswered(err error) bool {
	_, failed := errors.AsType[failedRequestError](err)
	return failed || errors.Is(err, ErrLoading)
}

// IsRejection reports whether a quota, a webhook or the schema has refused a write. A missing RBAC rule does not count.
func IsRejection(err error) bool {
	if apierrors.IsForbidden(err) {
		return !lacksRule(err, "get", "list", "create", "update", "delete")
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// IsInstallFault reports whether a list or a watch has failed for lack of a CRD, or of a right that the manifest grants.
func IsInstallFault(err error) bool {
	return apierrors.IsNotFound(err) || lacksRule(err, "list", "watch")
}

// lacksRule reports whether RBAC has denied one of these verbs. It goes by the authorizer's
// message, since quotas, webhooks and namespaces that are being deleted answer Forbidden too.
func lacksRule(err error, verbs ...string) bool {
	denied := func(verb string) bool { return strings.Contains(err.Error(), " cannot "+verb+" resource ") }
	return apierrors.IsForbidden(err) && slices.ContainsFunc(verbs, denied)
}

// lostRace reports whether another client has created or changed the object first.
func lostRace(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }

// isAbsent reports whether the API says that an object does not exist. A server that lacks
// the CRD answers 404 too, but in plain text, or with a Status that names no object.
func isAbsent(err error) bool {
	return notFoundDetails(err).Name != "" && !apierrors.IsUnexpectedServerError(err)
}

// namespaceGone reports whether a write has failed because its namespace is deleted, or being deleted.
func namespaceGone(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || notFoundDetails(err).Kind == "namespaces"
}

// notFoundDetails returns what a NotFound error says is missing, and nothing for any other error.
func notFoundDetails(err error) metav1.StatusDetails {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || status.ErrStatus.Details == nil {
		return metav1.StatusDetails{}
	}
	return *status.ErrStatus.Details
}
