package plugin

import (
	"encoding/json"
	"fmt"
	"io"

	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// format is the value of -o. The empty one is for people.
type format string

const (
	formatJSON format = "json"
	formatYAML format = "yaml"
)

// write prints a result: for people by its String method.
func (f format) write(out io.Writer, result fmt.Stringer) error {
	var encoded []byte
	var err error
	switch f {
	case formatJSON:
		encoded, err = json.MarshalIndent(result, "", "    ")
		encoded = append(text.PrintableJSON(encoded), '\n')
	case formatYAML:
		encoded, err = yaml.Marshal(result)
	default:
		encoded = []byte(result.String())
	}
	if err == nil {
		_, err = out.Write(encoded)
	}
	if err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

// makePrintable cleans every string in decoded JSON, for printers that would pass it on as it is.
func makePrintable(value any) any {
	switch value := value.(type) {
	case string:
		return text.Printable(value)
	case []any:
		for i, item := range value {
			value[i] = makePrintable(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = makePrintable(item)
		}
	}
	return value
}
