package plugin

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
)

// This file is what status adds for a user who may read the passes. It never fails the command.

type nodesByClaim map[types.NamespacedName]sets.Set[string]

func passesLeft(ctx context.Context, s *session, name string) []history.Step {
	var h volumeHistory
	c, err := s.claim(ctx, name)
	if err == nil {
		h, err = s.history(ctx, c)
	}
	if err != nil {
		sayPassesAreUnread(s, err)
		return nil
	}
	return h.left("")
}

// journalNodes returns the nodes that have written the journals of passes that are not undone, or nil if that is not known.
func journalNodes(ctx context.Context, s *session, claims []claimRecords) nodesByClaim {
	nodes := nodesByClaim{}
	for _, claim := range claims {
		nodes[claim.NamespacedName] = sets.New[string]()
		for _, journal := range listedJournals(claim.scopes) {
			nodes[claim.NamespacedName].Insert(journal.Node)
		}
	}
	var selector string
	if s.namespace != "" {
		selector = history.ClaimNamespaceLabel + "=" + s.namespace
	}
	err := s.eachPass(ctx, selector, func(pass history.Pass) {
		ofClaim, isListed := nodes[types.NamespacedName{Namespace: pass.Claim.Namespace, Name: pass.Claim.Name}]
		hasJournal := pass.Journal.Location == history.OnNode || pass.Journal.Location == history.Copied
		if isListed && hasJournal && !pass.Undo.Done {
			ofClaim.Insert(pass.Node)
		}
	})
	if err != nil {
		sayPassesAreUnread(s, err)
		return nil
	}
	return nodes
}

// sayPassesAreUnread says nothing to a tenant, who is not meant to read them.
func sayPassesAreUnread(s *session, err error) {
	if !errors.Is(err, errNoRight) {
		s.progress.say("The passes are not shown: %v", err)
	}
}
