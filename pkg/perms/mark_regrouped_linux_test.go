package perms

import (
	"context"
	"errors"
	"testing"
)

func TestADirectoryThatIsRegroupedBeforeItsMarkIsWalkedAgain(t *testing.T) {
	// The directory alone has the group again if a pass is killed just after opening it.
	for _, later := range []string{"a/ 0775 7:7", "a/ 0775 7:100"} {
		root, progress := newVolume(t), new(Progress)
		build(t, root, "a/ 0755 7:0", "a/f 0644 7:0", "a/g 0644 7:0")
		opts := Options{Workers: 1, Progress: progress}
		regrouped := false
		opts.Acquire = func(context.Context) (func(), error) {
			if !regrouped && progress.Counts().Changed == 4 {
				regrouped = true
				build(t, root, "a/ 0775 7:7", "a/f 0664 7:7", "a/g 0664 7:7")
			}
			return func() {}, nil
		}
		if _, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, opts); !errors.Is(err, errRegrouped) {
			t.Errorf("Fix gives %v", err)
		}
		expect(t, root, "./ 0775 0:100", "a 0775 7:7")
		build(t, root, later)
		mustFix(t, root, Target{Group: team}, Options{Resume: progress.Checkpoint()})
		expectAllShared(t, root)
	}
}
