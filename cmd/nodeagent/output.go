package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

func writeJSON[T any](w io.Writer, value T) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	if err == nil {
		_, err = w.Write(text.PrintableJSON(encoded.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("writing JSON: %w", err)
	}
	return nil
}
