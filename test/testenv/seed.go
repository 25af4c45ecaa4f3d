package testenv

import (
	"flag"
	"testing"
)

// SeedRapid gives property tests a fixed seed, unless -rapid.seed gives another.
func SeedRapid(t testing.TB) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}
