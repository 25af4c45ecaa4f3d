package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// maxFileSize is the most that a ConfigMap holds.
const maxFileSize = 1 << 20

// Load reads a config file. Its error lists the faults with their lines.
func Load(path string) (Settings, error) {
	file, err := load(path)
	return file.settings, err
}

// Read is Load for a stream, which errors call by name.
func Read(name string, r io.Reader) (Settings, error) {
	file, err := read(name, r)
	return file.settings, err
}

func load(path string) (parsed, error) {
	f, err := os.Open(path)
	if err != nil {
		return parsed{}, fmt.Errorf("reading the config file: %w", err)
	}
	defer func() { _ = f.Close() }()
	return read(path, f)
}

func read(name string, r io.Reader) (parsed, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return parsed{}, fmt.Errorf("reading the config file: %w", err)
	}
	if len(raw) > maxFileSize {
		return parsed{}, fmt.Errorf("%s: over 1 MiB, so it is no config file", name)
	}
	source, err := toUTF8(raw)
	if err != nil {
		return parsed{raw: raw}, fmt.Errorf("%s: %w", name, err)
	}
	file, err := parse(name, source)
	file.raw = raw
	return file, err
}

// toUTF8 undoes what editors and shells on other systems do to a text.
func toUTF8(raw []byte) ([]byte, error) {
	var err error
	switch {
	case bytes.HasPrefix(raw, []byte("\xfe\xff")), len(raw) > 1 && raw[0] == 0:
		raw, err = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Bytes(raw)
	case bytes.HasPrefix(raw, []byte("\xff\xfe")), len(raw) > 1 && raw[1] == 0:
		raw, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Bytes(raw)
	case !utf8.Valid(raw):
		raw, err = fromLegacy(raw)
	}
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(raw, 0) >= 0 {
		return nil, errors.New("not a text file; save it as UTF-8")
	}
	return bytes.TrimPrefix(raw, []byte("\ufeff")), nil
}

// fromLegacy lets an 8-bit encoding pass in comment lines. In a value, a wrong
// guess at the encoding would exclude the wrong name.
func fromLegacy(raw []byte) ([]byte, error) {
	for i, line := range bytes.Split(raw, []byte("\n")) {
		if !utf8.Valid(line) && !bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", i+1)
		}
	}
	return charmap.Windows1252.NewDecoder().Bytes(raw)
}
