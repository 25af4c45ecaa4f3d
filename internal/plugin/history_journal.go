package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// maxChanges limits the memory for a forged journal. It is far more than a pass makes to one entry.
const maxChanges = 100

// journalExcerpt is what `nodeagent history -o json` prints.
type journalExcerpt struct {
	Changes []control.Change
	control.JournalSummary
}

// changesTo returns what a pass did to an entry of the volume. With an error, it returns those that could be read.
func changesTo(ctx context.Context, agents *nodes, pass history.Pass, entry string) ([]control.Change, error) {
	inScope := cmp.Or(record.Relative(entry, pass.Path()), ".")
	var excerpt journalExcerpt
	var err error
	switch pass.Journal.Location {
	case history.Copied:
		excerpt, err = readCopy(ctx, pass.Journal.Copy, inScope)
	case history.OnNode:
		excerpt, err = agents.readJournal(ctx, pass, inScope)
	default:
		err = errors.New(whyNoJournal(pass))
	}
	for i := range excerpt.Changes {
		excerpt.Changes[i].Path = entry
	}
	switch legacy := pass.Journal.Legacy; {
	case err != nil:
	case excerpt.Error != "":
		err = errors.New(excerpt.Error)
	case excerpt.Size < pass.Journal.Size:
		err = fmt.Errorf("its journal is cut off after %d of %d bytes", excerpt.Size, pass.Journal.Size)
	case legacy != nil && legacy.Gap:
		err = errors.New("it could not write all of its journal")
	}
	return excerpt.Changes, err
}

func readCopy(ctx context.Context, data []byte, path string) (journalExcerpt, error) {
	var excerpt journalExcerpt
	excerpt.Size = int64(len(data))
	j, err := journal.Decode(ctx, data)
	if err != nil {
		return excerpt, err
	}
	defer j.Close()
	for change, err := range j.Changes() {
		switch {
		case err != nil:
			return excerpt, err
		case change.Path != path:
			continue
		case len(excerpt.Changes) == maxChanges:
			return excerpt, fmt.Errorf("its journal has more than %d changes to the entry", maxChanges)
		}
		excerpt.Changes = append(excerpt.Changes, control.NewChange(change))
	}
	return excerpt, nil
}

func (n *nodes) readJournal(ctx context.Context, pass history.Pass, path string) (journalExcerpt, error) {
	if n.agents == nil {
		if err := n.refresh(ctx); err != nil {
			return journalExcerpt{}, err
		}
	}
	if obstacle, err := n.obstacle(ctx, pass.Node); err != nil {
		return journalExcerpt{}, err
	} else if obstacle != "" {
		return journalExcerpt{}, fmt.Errorf("its journal is only on node %s, but %s", pass.Node, obstacle)
	}
	var flags []string
	if legacy := pass.Journal.Legacy; legacy != nil {
		flags = []string{
			"--legacy-scopes=" + strings.Join(legacy.ScopeIDs, ","),
			"--legacy-from=" + legacy.From.UTC().Format(time.RFC3339Nano), "--legacy-until=" + legacy.Until.UTC().Format(time.RFC3339Nano),
		}
	}
	n.session.progress.show("Reading a journal on node " + pass.Node)
	return n.session.readOnNode(ctx, n.agents[pass.Node], pass.Name, path, flags...)
}

func (s *session) readOnNode(ctx context.Context, agent agentPod, pass, path string, flags ...string) (excerpt journalExcerpt, err error) {
	args := slices.Concat([]string{"history", "--output=json"}, flags, []string{"--", pass, path})
	err = s.exec(ctx, agent, args, decodeInto(&excerpt))
	return excerpt, err
}
