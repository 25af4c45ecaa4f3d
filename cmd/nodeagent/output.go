package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

func addOutputFlag(cmd *cobra.Command) *cli.Format {
	return cli.AddOutputFlag(cmd, cli.Text, cli.Text, cli.JSON)
}

// writeResult prints a command's result as JSON, or else by its String method.
func writeResult(w io.Writer, format cli.Format, result fmt.Stringer) error {
	if format == cli.JSON {
		return writeJSON(w, result)
	}
	_, err := io.WriteString(w, result.String())
	return err
}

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
