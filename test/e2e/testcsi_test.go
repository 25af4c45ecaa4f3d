//go:build linux && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestTheTestDriverLeavesOtherDriversClaimsAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const other = "other.csi.example"
	c.Apply(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: other}, provisioner: %s}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: other},
  spec: {storageClassName: other, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`, other))
	c.Kubectl("wait", "pvc/other", `--for=jsonpath={.metadata.annotations.volume\.kubernetes\.io/storage-provisioner}=`+other)

	c.Volume(harness.VolumeSpec{}) // The driver takes claims in order, so it has seen the other one by now.

	if drivers := c.Kubectl("get", "pv", "-o", "jsonpath={.items[*].spec.csi.driver}"); strings.Contains(drivers, other) {
		t.Errorf("it has made a volume for %s", other)
	}
}
