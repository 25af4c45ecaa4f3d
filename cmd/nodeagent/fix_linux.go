package main

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxFixWorkers keeps a slip of the finger from using up the machine's threads.
const maxFixWorkers = 1024

// fixCall is one command line of fix.
type fixCall struct {
	path    string
	target  perms.Target
	workers int
	dryRun  bool
	journal string
}

// fixFlags has the flags that parse must still check and convert.
type fixFlags struct {
	group, owner, rule string
	memberGroups       []string
	fromRoot           bool
}

func newFixCommand() *cobra.Command {
	var call fixCall
	var given fixFlags
	cmd := &cobra.Command{
		Use:   "fix PATH [--group GID] [--owner UID]",
		Short: "Share a directory tree with a group, or give it to a user",
		Long: `Share a directory tree with a group, as the agent does a volume. No cluster is needed.

What the group can read already gets the group and the owner's write bit, so the
group gains write access and never read access. Directories get setgid, PATH
itself last. No access bit is removed, no link is followed, and an entry that
is right is not written.

--owner gives every entry to a user, or with --from-root only root's entries.
Private ones, and without --group all, keep their mode and group. A set-ID file
or one with capabilities never changes its owner, nor does a file with several
hard links unless PATH is a mount point.

That is the rule safe. It leaves and names the rest: entries that are closed to
the group (0640 0:0) or grant another group more (0775 0:0), which --regroup
takes; and private ones (.ssh, homes, 0600), hard links and those that a change
would harm. The rule kubelet changes all that kubelet would.

A PATH with data is refused if it belongs to another group or is closed to this
one, unless --regroup is given. A user's private one needs --rule kubelet,
which overrides both.

Ctrl-C stops it cleanly, and the same command then finishes the work.`,
		Example: `  nodeagent fix /mnt/share --group 100 --dry-run
  nodeagent fix /mnt/share --group 100 --journal /root/share.journal
  nodeagent fix /mnt/pgdata --owner 999 --from-root
  nodeagent fix /mnt/share --group 2000 --regroup --acl --exclude '*.bak' -o json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	flags := cmd.Flags()
	flags.StringVar(&given.group, "group", "", "the group, by its `GID` or its name on this machine")
	flags.StringVar(&given.owner, "owner", "", "the user to give entries to, by `UID` or by name on this machine")
	flags.BoolVar(&given.fromRoot, "from-root", false, "with --owner, take only the entries that root owns")
	flags.StringVar(&given.rule, "rule", "safe", "which entries change, and how: `safe|kubelet`")
	flags.BoolVar(&call.target.Pinned, "regroup", false, "also take what is closed to the group or belongs to other groups, PATH included")
	flags.StringArrayVar(&given.memberGroups, "member-group", nil, "also take the entries of this `GID` or name, a member's primary group; may be repeated")
	flags.BoolVar(&call.dryRun, "dry-run", false, "list the changes, and make none")
	flags.BoolVar(&call.target.ACL, "acl", false, "give directories a default ACL, so that the group can write to new files")
	flags.BoolVar(&call.target.RemoveACL, "remove-acl", false, "remove the default ACLs that --acl gave")
	flags.BoolVar(&call.target.ActAsOwner, "act-as-owner", false, "change each entry as its owner, for an NFS server that squashes root")
	flags.IntVar(&call.workers, "workers", perms.DefaultWorkers, "have at most `N` calls in flight")
	flags.StringArrayVar(&call.target.ExcludeData, "exclude", nil, "leave entries of this `NAME` or glob, at any depth; may be repeated")
	flags.StringVar(&call.journal, "journal", "", "record the changes in `FILE`, for undo; an existing journal is added to")
	format := addOutputFlag(cmd)
	cli.CompleteFlag(cmd, "rule", "safe", "kubelet")
	for _, flag := range []string{"group", "owner", "member-group", "workers", "exclude"} {
		cli.CompleteFlag(cmd, flag)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call.path = args[0]
		if flags.Changed("journal") && call.journal == "" {
			return cli.Usagef("--journal needs a file name")
		}
		call.target.KeepGroup = !flags.Changed("group")
		if err := call.parse(given, flags.Changed("owner")); err != nil {
			return cli.Usagef("%w", err)
		}
		return call.run(cmd, *format)
	}
	return cmd
}

func (c *fixCall) parse(given fixFlags, hasOwner bool) error {
	switch {
	case c.path == "":
		return errors.New("PATH is empty")
	case c.workers < 1 || c.workers > maxFixWorkers:
		return fmt.Errorf("--workers must be from 1 to %d", maxFixWorkers)
	case c.target.KeepGroup && !hasOwner:
		return errors.New(`flag "group" not set: give --group, --owner or both`)
	case c.target.KeepGroup && (c.target.ACL || len(given.memberGroups) > 0):
		return errors.New("--acl and --member-group need --group")
	case given.fromRoot && !hasOwner:
		return errors.New("--from-root needs --owner")
	}
	if err := c.target.Rule.UnmarshalText([]byte(given.rule)); err != nil {
		return fmt.Errorf("--rule: %w", err)
	}
	if hasOwner {
		uid, err := parseUser(given.owner)
		if err != nil {
			return fmt.Errorf("--owner: %w", err)
		}
		c.target.Owner = &perms.Owner{UID: uid, All: !given.fromRoot}
	}
	if !c.target.KeepGroup {
		var err error
		c.target.Group, err = parseGroup(given.group)
		if err != nil {
			return fmt.Errorf("--group: %w", err)
		}
	}
	for _, member := range given.memberGroups {
		gid, err := parseGroup(member)
		if err != nil {
			return fmt.Errorf("--member-group: %w", err)
		}
		c.target.MemberGroups = append(c.target.MemberGroups, gid)
	}
	c.target.Exclude = perms.DefaultExclude()
	return c.target.Validate()
}

func parseGroup(group string) (uint32, error) {
	gid, err := strconv.ParseUint(group, 10, 32)
	if err != nil {
		if named, lookupErr := user.LookupGroup(group); lookupErr == nil {
			gid, err = strconv.ParseUint(named.Gid, 10, 32)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("%s is neither a GID nor the name of a group here", text.Quote(group))
	}
	return uint32(gid), nil
}

func parseUser(name string) (uint32, error) {
	uid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		if named, lookupErr := user.Lookup(name); lookupErr == nil {
			uid, err = strconv.ParseUint(named.Uid, 10, 32)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("%s is neither a UID nor the name of a user here", text.Quote(name))
	}
	return uint32(uid), nil
}
