// Package programs has scripts that use what they have only just written, for the tests that run
// them with and without maintain. They need GNU tar and make, git and rsync in /usr/bin.
package programs

import "fmt"

// Program is a script for sh -e, which succeeds in an empty directory.
type Program struct{ Name, Script string }

// prelude defines "fill DIR FILES", which makes that many files in each of three directories, with no program but mkdir.
const prelude = `umask 022
export HOME=/nonexistent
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
		{"git", `fill repo 10; cd repo
			git() { /usr/bin/git -c user.name=test -c user.email=test@example.com "$@"; }
			git init -q -b main; git add .; git commit -qm one
			git checkout -qb topic; echo topic >a/1.in; git commit -qam topic
			git checkout -q main; echo main >a/2.in; git commit -qam main
			git rebase -q main topic; echo draft >a/3.in; git stash -q; git stash pop -q; git commit -qam draft
			git gc -q; git fsck; git clone -q . ../clone; test -z "$(git -C ../clone status --porcelain)"`},
		{"git rebase", `git() { /usr/bin/git -c user.name=test -c user.email=test@example.com "$@"; }
			git init -q -b main; git commit -q --allow-empty -m first; git checkout -qb topic
			for i in $(seq 16); do echo $i >>file$((i % 8)); git add .; git commit -qm $i; done
			printf '#!/bin/sh\nsleep 0.1\n' >.git/hooks/prepare-commit-msg; chmod +x .git/hooks/prepare-commit-msg # As on slow storage.
			for i in 1 2; do git checkout -q main; git commit -q --allow-empty -m $i; git rebase -q main topic; done`},
		{"make", `fill src 4; cd src
			printf 'all: $(patsubst %%.in,%%.out,$(wildcard */*.in))\n\tcat $^ >$@\n%%.out: %%.in\n\tcp $< $@\n' >Makefile
			make -s -j4; sleep 1; make -q`},
		{"rm -rf", `for pause in 0 0.02 0.04 0.06 0.08 0.1 0.12 0.14 0.16 0.2; do fill tree 10; sleep $pause; rm -rf tree; done`},
	}
	for i := range all {
		all[i].Script = prelude + all[i].Script
	}
	return all
}
