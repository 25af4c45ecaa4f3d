//go:build linux

package harness

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Record returns the status of the whole volume's VolumeOwnership.
func (v *Volume) Record() (record.Status, error) { return v.SubPathRecord("") }

// SubPathRecord returns the status of a subPath's VolumeOwnership.
func (v *Volume) SubPathRecord(subPath string) (record.Status, error) {
	var object record.VolumeOwnership
	resource, name := cluster.RecordResource(), v.recordName(subPath)
	raw, err := v.c.Client.Discovery().RESTClient().Get().
		AbsPath("/apis", resource.Group, resource.Version, "namespaces", v.c.Namespace, resource.Resource, name).DoRaw(v.c.ctx())
	if err == nil {
		err = json.Unmarshal(raw, &object)
	}
	return object.Status, err
}

func (v *Volume) recordName(subPath string) string {
	return record.RefOf(&cluster.Claim{Name: v.Claim}, subPath).ObjectName()
}

// AwaitRecord waits until the whole volume has a record that matches, and returns it.
func (v *Volume) AwaitRecord(what string, matches func(record.Status) bool) record.Status {
	v.c.t.Helper()
	return v.AwaitSubPathRecord("", what, matches)
}

// AwaitSubPathRecord is AwaitRecord for a subPath.
func (v *Volume) AwaitSubPathRecord(subPath, what string, matches func(record.Status) bool) (status record.Status) {
	v.c.t.Helper()
	v.c.Eventually("the record of "+path.Join(v.Claim, subPath)+" "+what, func() (err error) {
		if status, err = v.SubPathRecord(subPath); err != nil || matches(status) {
			return err
		}
		shown, err := json.Marshal(status)
		return errors.Join(errors.New("it is "+string(shown)), err)
	})
	return status
}

// AwaitReady waits until the whole volume's record is Ready, and returns it.
func (v *Volume) AwaitReady() record.Status {
	v.c.t.Helper()
	return v.AwaitRecord("to be Ready", IsReady)
}

// AwaitRemedy waits until the whole volume's record offers a remedy that has the phrase, in any case, and returns it.
func (v *Volume) AwaitRemedy(phrase string) string {
	v.c.t.Helper()
	return v.AwaitSubPathRemedy("", phrase)
}

// AwaitSubPathRemedy is AwaitRemedy for a subPath.
func (v *Volume) AwaitSubPathRemedy(subPath, phrase string) (remedy string) {
	v.c.t.Helper()
	v.AwaitSubPathRecord(subPath, "to offer: "+phrase, func(status record.Status) bool {
		for _, remedy = range append([]string{status.Remedy}, status.OtherRemedies...) {
			if strings.Contains(strings.ToLower(remedy), strings.ToLower(phrase)) {
				return !IsReady(status)
			}
		}
		return false
	})
	return remedy
}

// AwaitLeft waits until the whole volume's last pass has left just these few entries for a cause, such as "private".
func (v *Volume) AwaitLeft(cause string, paths ...string) {
	v.c.t.Helper()
	matches := func(left record.Left) bool {
		isUnnamed := func(path string) bool { return !slices.Contains(left.Examples, `"`+path+`"`) }
		return left.Cause == cause && left.Count == int64(len(paths)) && !slices.ContainsFunc(paths, isUnnamed)
	}
	v.AwaitRecord("to name as "+cause+": "+strings.Join(paths, ", "), func(status record.Status) bool {
		return status.LastPass != nil && slices.ContainsFunc(status.LastPass.LeftBy, matches)
	})
}

// IsReady tells whether a record's condition Ready is true.
func IsReady(status record.Status) bool {
	return meta.IsStatusConditionTrue(status.Conditions, record.Ready)
}

// WatchReady follows the whole volume's record, which must exist. Calling stop returns each version so far that was not Ready.
func (v *Volume) WatchReady() (stop func() (notReady []record.Status)) {
	v.c.t.Helper()
	resource := cluster.RecordResource()
	stream, err := v.c.Client.Discovery().RESTClient().Get().
		AbsPath("/apis", resource.Group, resource.Version, "namespaces", v.c.Namespace, resource.Resource).
		Param("watch", "true").Param("resourceVersion", "0").Param("fieldSelector", "metadata.name="+v.Claim).Timeout(0).Param("timeoutSeconds", "86400").Stream(v.c.t.Context())
	v.c.Must(err)
	var notReady []record.Status
	ended := make(chan error, 1)
	go func() {
		for decoder := json.NewDecoder(stream); ; {
			var event struct{ Object record.VolumeOwnership }
			if err := decoder.Decode(&event); err != nil {
				ended <- err
				return
			}
			if !IsReady(event.Object.Status) {
				notReady = append(notReady, event.Object.Status)
			}
		}
	}()
	return func() []record.Status {
		v.c.t.Helper()
		if len(ended) > 0 {
			v.c.t.Fatalf("the watch of %s ended early: %v", v.Claim, <-ended)
		}
		v.c.Must(stream.Close())
		<-ended
		return notReady
	}
}

// RecordWrites returns the agents' writes of the records of the whole volume and of these subPaths since then.
func (v *Volume) RecordWrites(since time.Time, subPaths ...string) []Request {
	v.c.t.Helper()
	names := []string{v.Claim}
	for _, subPath := range subPaths {
		names = append(names, v.recordName(subPath))
	}
	return slices.DeleteFunc(v.c.Requests(since), func(r Request) bool {
		about := r.ObjectRef
		return !r.IsWrite() || about.Resource != cluster.RecordResource().Resource || about.Namespace != v.c.Namespace || !slices.Contains(names, about.Name)
	})
}
