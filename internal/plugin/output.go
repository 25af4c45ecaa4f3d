package plugin

import (
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// write prints a result in the format of -o, or without one by its String method.
func (s *session) write(format cli.Format, result fmt.Stringer) error {
	s.progress.Clear()
	var encoded []byte
	var err error
	switch format {
	case cli.JSON:
		encoded, err = json.MarshalIndent(result, "", "    ")
		encoded = append(text.PrintableJSON(encoded), '\n')
	case cli.YAML:
		encoded, err = yaml.Marshal(result)
	default:
		encoded = []byte(result.String())
	}
	if err == nil {
		_, err = s.out.Write(encoded)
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
