package audit

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// world is one claim on a provisioned ReadWriteMany volume, with one pod.
type world struct {
	pods     []*corev1.Pod
	claim    corev1.PersistentVolumeClaim
	volume   corev1.PersistentVolume
	policy   storagev1.FSGroupPolicy // Empty means no CSIDriver.
	settings config.Settings
}

func newWorld() *world {
	w := &world{settings: config.Default()}
	many := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	w.claim.ObjectMeta = metav1.ObjectMeta{Namespace: "team", Name: "data", UID: "1"}
	w.claim.Spec = corev1.PersistentVolumeClaimSpec{VolumeName: "pvc-1", AccessModes: many}
	w.volume.ObjectMeta = metav1.ObjectMeta{Name: "pvc-1", Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": "fs.example"}}
	w.volume.Spec = corev1.PersistentVolumeSpec{StorageClassName: "shared", AccessModes: many, ClaimRef: &corev1.ObjectReference{UID: "1"}}
	w.volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "fs.example", VolumeHandle: "h", FSType: "ext4"}
	w.addPod("a", 100)
	return w
}

func (w *world) addPod(name string, group int64) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: &group}
	pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
	}}}
	pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v"}}}}
	w.pods = append(w.pods, pod)
}

func (w *world) mount(pod int) *corev1.VolumeMount {
	return &w.pods[pod].Spec.Containers[0].VolumeMounts[0]
}
func (w *world) annotate(key, value string) {
	w.claim.Annotations = map[string]string{"rwx-fsgroup/" + key: value}
}

func (w *world) runAs(user int64) { w.pods[0].Spec.SecurityContext.RunAsUser = &user }

func (w *world) withoutFSGroup(user int64) {
	w.pods[0].Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: &user}
}

func (w *world) configure(t *testing.T, file string) {
	t.Helper()
	var err error
	if w.settings, err = config.Read("config.yaml", strings.NewReader(file)); err != nil {
		t.Error(err)
	}
}

func (w *world) report() Report {
	inv := newInventory()
	for _, pod := range w.pods {
		inv.addPod(pod)
	}
	inv.addClaim(&w.claim)
	inv.addVolume(&w.volume)
	inv.addNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"pilot": "a"}}})
	if w.policy != "" {
		inv.addDriver(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "fs.example"}, Spec: storagev1.CSIDriverSpec{FSGroupPolicy: &w.policy}})
	}
	return inv.report(Options{Settings: w.settings})
}

func TestFindings(t *testing.T) {
	once := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	const smb = "smb.csi.k8s.io"
	nfs := func(path string) *corev1.NFSVolumeSource {
		return &corev1.NFSVolumeSource{Server: "nfs.example", Path: path}
	}
	for name, c := range map[string]struct {
		change     func(w *world)
		want, note string
	}{
		"ReadWriteMany":      {func(*world) {}, "not ReadWriteOnce: WouldFix", "Without the mount"},
		"the mode Audit":     {func(w *world) { w.settings.Mode = config.ModeAudit }, "not ReadWriteOnce: WouldFix", ""},
		"a failed Job":       {func(w *world) { w.pods[0].Status.Phase = corev1.PodFailed }, "", "no pods"},
		"group 0":            {func(w *world) { *w.pods[0].Spec.SecurityContext.FSGroup = 0 }, "not ReadWriteOnce: WouldFix", ""},
		"static":             {func(w *world) { w.volume.Annotations = nil }, "not ReadWriteOnce: NeedsConsent", ""},
		"static, consented":  {func(w *world) { w.volume.Annotations = map[string]string{"rwx-fsgroup/enabled": "True"} }, "not ReadWriteOnce: WouldFix", ""},
		"switched off":       {func(w *world) { w.annotate("enabled", "false") }, "not ReadWriteOnce: Disabled", ""},
		"bad annotation":     {func(w *world) { w.annotate("group", "staff") }, "not ReadWriteOnce: InvalidAnnotation", ""},
		"File":               {func(w *world) { w.policy = "File" }, "", ""},
		"File, switched off": {func(w *world) { w.policy = "File"; w.annotate("enabled", "false") }, "", ""},
		"None":               {func(w *world) { w.policy = "None" }, "fsGroupPolicy None: LeftToDriver", ""},
		"None, taken over":   {func(w *world) { w.policy, w.settings.TakeOverDrivers = "None", []string{"fs.example"} }, "fsGroupPolicy None: WouldFix", ""},
		"ReadWriteOnce":      {func(w *world) { w.volume.Spec.AccessModes = once }, "", ""},
		"no fsType":          {func(w *world) { w.volume.Spec.AccessModes, w.volume.Spec.CSI.FSType = once, "" }, "no fsType: NotShared", ""},
		"the driver's job":   {func(w *world) { w.volume.Spec.CSI.Driver = smb }, "", "applies the group itself (1)"},
		"in-tree NFS":        {func(w *world) { w.volume.Spec.CSI, w.volume.Spec.NFS = nil, nfs("/team-data-pvc-1") }, "in-tree NFS: WouldFix", ""},
		"a pathPattern":      {func(w *world) { w.volume.Spec.CSI, w.volume.Spec.NFS = nil, nfs("/team/data") }, "in-tree NFS: NeedsConsent", "reuse an existing directory"},
		"an access point": {func(w *world) {
			w.volume.Spec.CSI.Driver, w.volume.Spec.CSI.VolumeHandle = "efs.csi.aws.com", "fs-1::fsap-2"
		}, "not ReadWriteOnce: LeftToDriver", "identity"},
		"SeaweedFS": {func(w *world) { w.volume.Spec.CSI.Driver = "seaweedfs-csi-driver" }, "not ReadWriteOnce: LeftToDriver", "forgets"},
		"imported": {func(w *world) {
			w.volume.Spec.CSI.Driver = "csi.trident.netapp.io"
			w.claim.Annotations = map[string]string{"trident.netapp.io/importOriginalName": "finance"}
		}, "not ReadWriteOnce: NeedsConsent", "an imported volume"},
		"hostPath": {func(w *world) { w.volume.Spec.CSI, w.volume.Spec.HostPath = nil, &corev1.HostPathVolumeSource{} }, "", "neither CSI nor NFS"},
		"inline": {func(w *world) {
			w.pods[0].Spec.Volumes[0].VolumeSource = corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{}}
		}, "", "inline"},
		"read-only mount":              {func(w *world) { w.mount(0).ReadOnly = true }, "", ""},
		"read-only volume":             {func(w *world) { w.volume.Spec.CSI.ReadOnly = true }, "", ""},
		"no fsGroup":                   {func(w *world) { w.pods[0].Spec.SecurityContext = nil }, "", ""},
		"only a pin":                   {func(w *world) { w.pods[0].Spec.SecurityContext = nil; w.annotate("group", "7") }, "no fsGroup: WouldFix", ""},
		"a reader":                     {func(w *world) { w.runAs(1000); w.mount(0).ReadOnly = true }, "not ReadWriteOnce: ReadOnly", "rwx-fsgroup/group=100"},
		"a reader of a subPath":        {func(w *world) { w.runAs(1000); w.mount(0).ReadOnly, w.mount(0).SubPath = true, "model" }, "not ReadWriteOnce: ReadOnly", "group.model=100"},
		"a reader, pinned":             {func(w *world) { w.mount(0).ReadOnly = true; w.annotate("group", "7") }, "not ReadWriteOnce: WouldFix", ""},
		"a reader that kubelet serves": {func(w *world) { w.runAs(1000); w.mount(0).ReadOnly, w.policy = true, "File" }, "", ""},
		"a read-only claim, under File": {func(w *world) {
			w.runAs(1000)
			w.pods[0].Spec.Volumes[0].PersistentVolumeClaim.ReadOnly, w.policy = true, "File"
		}, "read-only: ReadOnly", "or on the server"},
		"only a runAsUser":             {func(w *world) { w.withoutFSGroup(1000) }, "no fsGroup: NoGroup", "fsGroup to 1000"},
		"only a runAsUser, under File": {func(w *world) { w.withoutFSGroup(1000); w.policy = "File" }, "no fsGroup: NoGroup", "have no fsGroup: 1."},
		"root":                         {func(w *world) { w.withoutFSGroup(0) }, "", ""},
		"an owner":                     {func(w *world) { w.withoutFSGroup(1000); w.annotate("owner", "runAsUser") }, "no fsGroup: WouldFix", "runAsUser  shared"},
		"the plugin's pod":             {func(w *world) { w.pods[0].Labels = map[string]string{cluster.HelperLabel: "true"} }, "", ""},
		"an override": {func(w *world) {
			w.configure(t, "overrides: [{match: {storageClasses: [a]}, acl: true}, {mode: Audit}]")
		}, "not ReadWriteOnce: WouldFix", "overrides[1] (Audit)"},
		"an override by label": {func(w *world) {
			w.configure(t, "overrides: [{match: {namespaceSelector: {matchLabels: {pilot: a}}}, mode: OptIn}]")
		}, "not ReadWriteOnce: Disabled", "overrides[0] (OptIn)"},
		"unbound":          {func(w *world) { w.claim.Spec.VolumeName = "" }, "unknown: Pending", ""},
		"missing claim":    {func(w *world) { w.claim.Name = "another" }, "", ""},
		"excluded subPath": {func(w *world) { w.mount(0).SubPath = ".snapshot/1" }, "not ReadWriteOnce: Disabled", ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.change(w)
			report := w.report()
			var got []string
			for _, f := range report.Findings {
				got = append(got, fmt.Sprintf("%s: %s", f.Kubelet, f.State))
			}
			if strings.Join(got, "; ") != c.want || !strings.Contains(report.String(), c.note) {
				t.Errorf("want %q and the note %q, got\n%v", c.want, c.note, report)
			}
		})
	}
}

func TestSharing(t *testing.T) {
	for want, change := range map[string]func(w *world){
		"":                              func(w *world) { w.mount(1).ReadOnly = true },
		"the first group would keep it": func(*world) {},
		"others get GroupConflict":      func(w *world) { w.mount(0).SubPath, w.mount(1).SubPath = "x", "./x/" },
		"its own subPath":               func(w *world) { w.mount(0).SubPath, w.mount(1).SubPath = "x", "y" },
		"if their subPathExprs":         func(w *world) { w.mount(0).SubPathExpr, w.mount(1).SubPathExpr = "$(POD)", "$(POD)" },
		"set to group 7":                func(w *world) { w.annotate("group", "7") },
		"can lock out the others":       func(w *world) { w.policy = "File" },
		"leaves it alone":               func(w *world) { w.policy = "None" },
	} {
		w := newWorld()
		w.addPod("b", 200)
		change(w)
		shared := w.report().Shared
		if len(shared) != min(len(want), 1) || slices.ContainsFunc(shared, func(s Sharing) bool { return !strings.Contains(s.Outcome, want) }) {
			t.Errorf("want %q, got %+v", want, shared)
		}
	}
}

func TestOneHandleIsSharedOnlyIfItIsOneDirectory(t *testing.T) {
	for second, wantShared := range map[string]int{"fsx/a": 1, "fsx/b": 0} {
		inv := newInventory()
		for i, mountName := range []string{"fsx/a", second} {
			w, name := newWorld(), fmt.Sprint("pvc-", i)
			w.pods[0].Namespace, w.claim.Namespace, w.claim.Spec.VolumeName, w.volume.Name = name, name, name, name
			*w.pods[0].Spec.SecurityContext.FSGroup += int64(i)
			w.volume.Spec.CSI.Driver, w.volume.Spec.CSI.VolumeAttributes = "fsx.csi.aws.com", map[string]string{"mountname": mountName}
			inv.addPod(w.pods[0])
			inv.addClaim(&w.claim)
			inv.addVolume(&w.volume)
		}
		if shared := inv.report(Options{Settings: config.Default()}).Shared; len(shared) != wantShared {
			t.Errorf("fsx/a and %s: got %+v", second, shared)
		}
	}
}

func TestTable(t *testing.T) {
	w := newWorld()
	w.volume.Annotations = nil
	w.addPod("c", 2000)
	w.addPod("b", 100)
	w.mount(2).SubPath = "x\t\x1b[2J"
	report := w.report()
	report.Notes = nil
	const want = `Pods in the cluster that kubelet leaves without their fsGroup: 3 of 3.

NAMESPACE  POD  CLAIM  SUBPATH       GROUP  STORAGECLASS  DRIVER      WHY KUBELET SKIPS  AGENT
team       a    data   -             100    shared        fs.example  not ReadWriteOnce  NeedsConsent
team       b    data   "x\t\x1b[2J"  100    shared        fs.example  not ReadWriteOnce  NeedsConsent
team       c    data   -             2000   shared        fs.example  not ReadWriteOnce  NeedsConsent

team/data: NeedsConsent: it is a statically provisioned volume, which needs consent unless it is empty and root's. As an admin, give the agent consent: 'kubectl annotate pv pvc-1 --overwrite rwx-fsgroup/enabled=true'. Users outside the cluster may lose access.
team/data: NeedsConsent: it is a statically provisioned volume, which needs consent unless it is empty and root's. As an admin, give the agent consent: 'kubectl annotate pv pvc-1 --overwrite rwx-fsgroup/enabled.sha256-750e879b5dcf=true'. Users outside the cluster may lose access.

Shared by pods with different groups:
CLAIM      GROUP  PODS            OUTCOME
team/data  100    team/a, team/b  the first group would keep it, and the others get GroupConflict
           2000   team/c
`
	if got := strings.ReplaceAll(report.String(), "`", "'"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestExports(t *testing.T) {
	nfs := func(server, path string) corev1.PersistentVolumeSource {
		return corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: server, Path: path}}
	}
	csi := func(driver, handle string, attributes map[string]string) corev1.PersistentVolumeSource {
		return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle, VolumeAttributes: attributes}}
	}
	inv := newInventory()
	for name, source := range map[string]corev1.PersistentVolumeSource{
		"whole": nfs("nas", "/data/"), "same": nfs("NAS", "/data"), "beside": nfs("nas", "/data-2"), "elsewhere": nfs("other", "/data"),
		"inside":    csi("nfs.csi.k8s.io", "any", map[string]string{"server": "nas", "share": "/data", "subDir": "a"}),
		"root":      nfs("filer", "/"),
		"below":     nfs("filer", "/x"),
		"sibling-a": nfs("nas", "/dynamic/a"), "sibling-b": nfs("nas", "/dynamic/b"),
		"handle-a": csi("fs.example", "h", nil), "handle-b": csi("fs.example", "h", nil), "other-driver": csi("other.example", "h", nil),
		"efs": csi("efs.csi.aws.com", "fs-1", nil), "efs-path": csi("efs.csi.aws.com", "fs-1:/a", nil), "efs-point": csi("efs.csi.aws.com", "fs-1::fsap-1", nil),
		"host-a": {HostPath: &corev1.HostPathVolumeSource{}}, "host-b": {HostPath: &corev1.HostPathVolumeSource{}},
	} {
		inv.addVolume(&corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PersistentVolumeSpec{PersistentVolumeSource: source, ClaimRef: &corev1.ObjectReference{Namespace: name, Name: "c"}},
		})
	}
	const nas = "{nas:/data [{same same/c } {whole whole/c } {inside inside/c a}]}"
	for namespace, want := range map[string]string{
		"": "[{filer:/ [{root root/c } {below below/c x}]} {fs-1:/ [{efs efs/c } {efs-path efs-path/c a}]} " +
			"{fs.example h:/ [{handle-a handle-a/c } {handle-b handle-b/c }]} " + nas + "]",
		"inside": "[" + nas + "]",
		"beside": "[]",
	} {
		if got := fmt.Sprint(inv.report(Options{Namespace: namespace}).Exports); got != want {
			t.Errorf("in the namespace %q:\ngot  %s\nwant %s", namespace, got, want)
		}
	}
	if table := inv.report(Options{Namespace: "inside"}).String(); !strings.Contains(table, "inside            inside/c  /a\n") {
		t.Errorf("the table lacks the volume inside:\n%s", table)
	}
}

func TestATenantsAuditGoesByTheClaim(t *testing.T) {
	w, inv := newWorld(), newInventory()
	w.claim.Status.AccessModes = w.claim.Spec.AccessModes
	inv.addPod(w.pods[0])
	inv.addClaim(&w.claim)
	inv.assumeVolumes()
	report := inv.report(Options{Settings: w.settings})
	if len(report.Findings) != 1 || report.Findings[0].State != policy.WouldFix || !strings.Contains(report.String(), "by its claim alone") {
		t.Errorf("got\n%v", report)
	}
}

func TestAnAuditSaysThatItCouldNotListNamespaces(t *testing.T) {
	w, api := newWorld(), fakeapi.New()
	w.configure(t, "overrides: [{match: {namespaceSelector: {matchLabels: {pilot: a}}}, mode: OptIn}]")
	api.Put(w.pods[0], &w.claim, &w.volume, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"pilot": "a"}}})
	conn := api.Connect()
	client, err := cluster.NewClient(conn.Config(), "test")
	if err != nil {
		t.Fatal(err)
	}
	options := Options{Settings: w.settings, AssumeVolumes: true}
	want := func(state policy.State, noted bool) {
		t.Helper()
		inv, err := fetch(t.Context(), client, options)
		if err != nil {
			t.Fatal(err)
		}
		report := inv.report(options)
		if len(report.Findings) != 1 || report.Findings[0].State != state || strings.Contains(report.String(), "may not list namespaces") != noted {
			t.Errorf("want %s, and a note: %v; got\n%v", state, noted, report)
		}
	}

	want(policy.Disabled, false)
	conn.Inject(fakeapi.Fault{Resource: "namespaces", Code: http.StatusForbidden})
	want(policy.WouldFix, true)
	options.AssumeVolumes = false
	if _, err := fetch(t.Context(), client, options); !strings.Contains(fmt.Sprint(err), "listing namespaces") {
		t.Errorf("an admin's audit gave %v", err)
	}
}

func TestAnAuditGoesByTheInstalledAgentsSettings(t *testing.T) {
	w, api := newWorld(), fakeapi.New()
	api.Put(w.pods[0], &w.claim, &w.volume)
	for code, want := range map[int]struct {
		state policy.State
		note  string
	}{
		http.StatusOK:        {policy.Disabled, "the settings of the agent"},
		http.StatusForbidden: {policy.WouldFix, "could not be read"},
		http.StatusNotFound:  {policy.WouldFix, ""},
	} {
		connection := api.Connect().Config()
		connection.Wrap(func(next http.RoundTripper) http.RoundTripper { return configMapServer{next, code} })
		client, err := cluster.NewClient(connection, "test")
		if err != nil {
			t.Fatal(err)
		}
		report, err := Run(t.Context(), client, Options{Settings: config.Default(), AgentNamespace: "agents"})
		noted := strings.Contains(report.String(), "This goes by")
		if err != nil || report.Findings[0].State != want.state || noted != (want.note != "") || !strings.Contains(report.String(), want.note) {
			t.Errorf("%d: got %v and\n%v", code, err, report)
		}
	}
}

// configMapServer answers for the agent's ConfigMap, which the fake API does not have.
type configMapServer struct {
	next http.RoundTripper
	code int
}

func (s configMapServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path != "/api/v1/namespaces/agents/configmaps/rwx-fsgroup" {
		return s.next.RoundTrip(r)
	}
	return &http.Response{StatusCode: s.code, Body: io.NopCloser(strings.NewReader(`{"data": {"config.yaml": "mode: OptIn"}}`))}, nil
}
