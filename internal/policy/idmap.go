package policy

import (
	"fmt"
	"math"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// WithIDMapping names NFSv4 ID mapping in a verdict on a top directory whose owner
// or group may stand for a name that the node cannot map. The server then still
// judges by the real IDs, so no remedy that uses the one shown can work.
func (v Verdict) WithIDMapping(top perms.Attrs) Verdict {
	id := top.GID
	if !perms.Unmapped(id) {
		id = top.UID
	}
	switch {
	case !perms.Unmapped(id):
	case top.GID > math.MaxInt32: // No pod can have it, unlike nobody's 65534 or 99.
		v.Cause += fmt.Sprintf("; %d is what NFSv4 ID mapping shows for a name that the node cannot map", id)
		v.Remedy, v.More = "To have the real IDs shown, "+mapIDs, ""
	default:
		v.Cause += fmt.Sprintf("; %d may be nobody, or come from NFSv4 ID mapping", id)
		v.More = strings.TrimSpace(fmt.Sprintf("If the server shows another ID than %d, %s\n%s", id, mapIDs, v.More))
	}
	return v
}

const mapIDs = "give the nodes and the server the same Domain in idmapd.conf and the same users, or have the server send numeric IDs."
