package text

import (
	"strings"
	"testing"
)

func TestQuote(t *testing.T) {
	for in, want := range map[string]string{
		"run `rm -r`":                        `"run \x60rm -r\x60"`,
		"report.txt":                         `"report.txt"`,
		"a\nb\x1b[2J\xff":                    `"a\nb\x1b[2J\xff"`,
		"\u202egpj.exe":                      `"\u202egpj.exe"`,
		"a" + strings.Repeat("é", 200) + "z": `"a` + strings.Repeat("é", 29) + "…" + strings.Repeat("é", 29) + `z"`,
	} {
		if got := Quote(in); got != want {
			t.Errorf("Quote(%q) = %s, want %s", in, got, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	got := Printable("open \"é\x1b[2J\xff\": no\nsuch file")
	if want := `open "é\x1b[2J\xff": no\nsuch file`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestShortenCountsCharacters(t *testing.T) {
	for s, want := range map[string]string{"ééééé": "ééééé", "éabcdé": "éa…dé"} {
		if got := Shorten(s, 5); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPrintableJSONEscapesWhatATerminalActsOn(t *testing.T) {
	got := string(PrintableJSON([]byte("[\n\"é\u009b\u202e\U000e0001\"]")))
	if want := "[\n" + `"é\u009b\u202e\udb40\udc01"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
