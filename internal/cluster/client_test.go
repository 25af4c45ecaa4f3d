package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// connect returns a client of api, and its connection.
func connect(t testing.TB, api *fakeapi.Server) (*Client, *fakeapi.Conn) {
	t.Helper()
	conn := api.Connect()
	client, err := NewClient(conn.Config(), "test")
	if err != nil {
		t.Fatal(err)
	}
	return client, conn
}

func BenchmarkNewClient(b *testing.B) {
	for b.Loop() {
		connect(b, fakeapi.New())
	}
}

func TestOnlyTheAuthorizersRefusalIsBlamedOnRBAC(t *testing.T) {
	for message, rbac := range map[string]bool{
		`events is forbidden: User "agent" cannot create resource "events" in API group "" in the namespace "team"`: true,
		`events "e" is forbidden: unable to create new content in namespace team because it is being terminated`:    false,
		`events "e" is forbidden: exceeded quota: objects`:                                                          false,
	} {
		client, conn := connect(t, fakeapi.New())
		conn.Inject(fakeapi.Fault{Err: &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusForbidden, Message: message}}})
		var event corev1.Event
		event.Namespace = "team"
		got := fmt.Sprint(client.CreateEvent(t.Context(), &event))
		if strings.Contains(got, "RBAC") != rbac || !strings.Contains(got, message) {
			t.Errorf("want RBAC %v: %s", rbac, got)
		}
	}
}
