package plugin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

const (
	passesPath = records + "/namespaces/rwx-fsgroup/volumeownershippasses"
	// releasedVolume has other storage, and its claim is gone.
	releasedVolume = "released"
)

func storageOf(claimName, volume string) history.Storage {
	handle := map[bool]string{true: "other", false: "export"}[volume == releasedVolume]
	return history.Storage{
		Claim: &cluster.Claim{Namespace: "team", Name: claimName}, Volume: &cluster.Volume{Name: volume},
		Key: inventory.Volume{Driver: "csi.example", Handle: handle}, Handle: handle,
	}
}

// addPass adds the newest pass over team/data. The result can be edited until the next is added.
func (a *api) addPass(node, subPath string, location history.Location) *history.Pass {
	order := int64(len(a.passes) + 1)
	a.passes = append(a.passes, history.Pass{Name: fmt.Sprint("p", order), Status: history.Status{
		Order: order, Claim: history.Claim{Namespace: "team", Name: "data"}, Volume: volumeName, Dir: record.DirOf(subPath), Node: node,
		Started: metav1.Unix(order, 0), Ended: metav1.Unix(order, 0), Journal: history.Journal{Location: location},
	}})
	return &a.passes[len(a.passes)-1]
}

func (a *api) servePasses(mux *http.ServeMux) {
	mux.HandleFunc("GET "+passesPath, func(w http.ResponseWriter, r *http.Request) {
		selector, err := labels.Parse(r.FormValue("labelSelector"))
		if err != nil {
			refuse(w, apierrors.NewBadRequest(err.Error()))
			return
		}
		list := cluster.RawPassList{TypeMeta: metav1.TypeMeta{APIVersion: cluster.PassResource().GroupVersion().String(), Kind: cluster.PassKind + "List"}}
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		if limit == 0 {
			a.t.Error("the passes are listed without a limit")
		}
		from, _ := strconv.Atoi(r.FormValue("continue"))
		for i, pass := range a.passes[from:] {
			if len(list.Items) == limit {
				list.Continue = strconv.Itoa(from + i)
				break
			}
			set := labels.Set{
				history.PersistentVolumeLabel: pass.Volume, history.ClaimNamespaceLabel: "team",
				"rwx-fsgroup/volume": storageOf("", pass.Volume).Key.ID(),
			}
			if status, _ := json.Marshal(pass.Status); selector.Matches(set) {
				list.Items = append(list.Items, cluster.RawPass{ObjectMeta: metav1.ObjectMeta{Name: pass.Name, Labels: set}, Status: status})
			}
		}
		reply(w, list)
	})
	mux.HandleFunc("GET /api/v1/persistentvolumes", func(w http.ResponseWriter, _ *http.Request) {
		list := corev1.PersistentVolumeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeList"}}
		if a.twin != nil {
			list.Items = append(list.Items, corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "twin"}, Spec: corev1.PersistentVolumeSpec{
				ClaimRef:               &corev1.ObjectReference{Namespace: "team", Name: "twin", UID: claimUID},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.example", VolumeHandle: "export"}},
			}})
		}
		reply(w, list)
	})
	mux.HandleFunc("GET /api/v1/namespaces/team/persistentvolumeclaims", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, corev1.PersistentVolumeClaimList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaimList"},
			Items: []corev1.PersistentVolumeClaim{{
				ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "twin", UID: claimUID}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "twin"},
			}},
		})
	})
	mux.HandleFunc("GET "+records+"/namespaces/team/volumeownerships/twin", func(w http.ResponseWriter, _ *http.Request) { reply(w, a.stored("twin", *a.twin)) })
	mux.HandleFunc("/api/v1/persistentvolumes/"+releasedVolume, func(w http.ResponseWriter, _ *http.Request) {
		reply(w, corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: releasedVolume}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased}})
	})
}

// adopt makes objects of the passes that only a record knows of.
func (a *api) adopt(storage history.Storage, status *record.Status) {
	if status == nil {
		return
	}
	listed, err := storage.FromRecords(record.Records{*status}, nil)
	if err != nil {
		a.t.Error(err)
	}
	a.passes, status.Journals, status.EmptyTop = append(a.passes, listed...).Sorted(), nil, nil
}

// undoAsAgent marks as undone the passes whose turn it is on that node, within what is mounted there.
func (a *api) undoAsAgent(agent string, command []string) string {
	site := history.Site{Node: strings.TrimPrefix(agent, "agent-"), GoneNodes: sets.New("scrapped")}
	mounting := slices.Clone(a.pods)
	if len(a.writes) > 1 && strings.HasPrefix(a.writes[len(a.writes)-2], "CREATE") {
		mounting = append(mounting, a.created[len(a.created)-1])
	}
	for _, pod := range mounting {
		if mount := pod.Spec.Containers[0].VolumeMounts[0]; pod.Spec.NodeName == site.Node {
			site.Mounts = append(site.Mounts, mount.SubPath+strings.ReplaceAll(mount.SubPathExpr, "$(POD)", pod.Name))
		}
	}
	a.adopt(storageOf("data", volumeName), a.status)
	a.adopt(storageOf("twin", "twin"), a.twin)
	var dir string
	for _, arg := range command {
		if subPath, found := strings.CutPrefix(arg, "--subpath="); found {
			dir = subPath
		}
	}
	isWhole := true
	ofStorage := slices.DeleteFunc(slices.Clone(a.passes), func(p history.Pass) bool { return p.Volume == releasedVolume })
	for _, step := range ofStorage.Plan(dir, site) {
		undo := &a.passes[slices.IndexFunc(a.passes, func(p history.Pass) bool { return p.Name == step.Name })].Undo
		switch {
		case step.Obstacle != history.NoObstacle, slices.Contains(command, "--dry-run"):
			isWhole = false
		case record.Within(step.Path(), dir):
			undo.Done = true
		default:
			undo.Within = append(undo.Within, record.DirOf(dir))
		}
	}
	if isWhole && a.status != nil {
		a.status.IncompleteUndos = nil
	}
	return undone(fmt.Sprintf(`, "held": %t`, !a.noHold))
}

// undone is an agent's answer, with more fields for its scope.
func undone(fields string) string {
	return `{"changes": [{"path": "\u001b[2J", "before": {"mode": "0664", "gid": 100}, "after": {"mode": "0644"}}], "dryRun": false,
		"scopes": [{"name": "Claim team/data", "restored": 4 ` + fields + `}, {"name": "team/data", "error": "some prose"}]}`
}
