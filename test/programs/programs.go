// Package programs has scripts that use what they have only just written, for the tests that run
// them with and without maintain. They need GNU tar and make, git and rsync in /usr/bin.
package programs

import "fmt"

// Program is a script for sh -e, which succeeds in an empty directory.
type Program struct{ Name, Script string }

// prelude defines "fill DIR FILES", which makes that many files in each of three directories, with no program but mkdir.
const prelude = `umask 022
export HOME=/nonexistent
git() { /usr/bin/git -c user.name=test -c user.email=test@example.com -c maintenance.auto=false "$@"; }
fill() {
	mkdir -p "$1/a" "$1/b/c"
	for dir in a b b/c; do
		i=0
		while [ $i -lt "$2" ]; do echo $i >"$1/$dir/$i.in"; i=$((i + 1)); done
	done
}
`

// tarAtOnce has tar running before a script writes the names that it prints, since an emulated
// machine takes longer than maintain's quiet period to start a program. Its reader is slow.
func tarAtOnce(script string) string {
	return fmt.Sprintf(`{ sleep 2; %s; } | { /usr/bin/tar -cf - -T - || touch failed; } | { sleep 4; cat >/dev/null; }; test ! -e failed`, script)
}

// All returns the scripts.
func All() []Program {
	all := []Program{
		{"tar of a file", tarAtOnce("head -c 12000000 /dev/zero >dump; echo dump")},
		// Its files are empty. On ceph-fuse a directory's size follows theirs late, which alone makes tar fail.
		{"tar of a directory", "mkdir tree; for i in $(seq 200); do : >tree/$i; done\n" + tarAtOnce("chmod 755 tree/1? tree; echo tree")},
		{"rsync", "fill from 10; rsync -a from/ to/; rsync -a --remove-source-files to/ moved/; diff -r from moved"},
		{"git", `fill repo 2; cd repo; git init -q; git add .; git commit -qm one
			echo draft >a/1.in; git stash -q; git stash pop -q; git commit -qam two; test -z "$(git status --porcelain)"`},
		// Each commit rewrites a file that an earlier one has. The hook makes the steps as slow as on a network.
		{"git rebase", `git init -q -b main
			commit() { printf 'commit refs/heads/%s\ncommitter t <t> 0 +0000\ndata 0\nM 644 inline %s\ndata <<END\n%s\nEND\n' "$@"; }
			{ commit main base 0; for i in $(seq 16); do commit topic file$((i % 8)) $i; done; } | git fast-import --quiet
			printf '#!/bin/sh\nexec sleep 0.1\n' >.git/hooks/prepare-commit-msg; chmod +x .git/hooks/prepare-commit-msg
			git checkout -qf topic; git rebase -q --root --onto main`},
		{"make", `fill src 3; cd src
			printf 'all: $(patsubst %%.in,%%.out,$(wildcard */*.in))\n\tcat $^ >$@\n%%.out: %%.in\n\tcp $< $@\n' >Makefile
			make -s -j4; sleep 1; make -q`},
		{"rm -rf", `for pause in 0 0.03 0.06 0.09 0.12 0.2; do fill tree 10; sleep $pause; rm -rf tree; done`},
	}
	for i := range all {
		all[i].Script = prelude + all[i].Script
	}
	return all
}
