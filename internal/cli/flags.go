package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// Format is how a command prints its result.
type Format string

// The formats. Text is for people.
const (
	Text Format = "text"
	JSON Format = "json"
	YAML Format = "yaml"
)

// formatFlag is a flag that takes one of some formats, in upper or lower case.
type formatFlag struct {
	format  *Format
	allowed []string
}

func (f formatFlag) String() string { return string(*f.format) }
func (f formatFlag) Type() string   { return strings.Join(f.allowed, "|") }

func (f formatFlag) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(f.allowed, value) {
		return errors.New("must be " + strings.Join(f.allowed, " or "))
	}
	*f.format = Format(value)
	return nil
}

// AddFormatFlag gives cmd a flag that sets format to one of those allowed. What format holds now is the default.
func AddFormatFlag(cmd *cobra.Command, format *Format, name, shorthand, usage string, allowed ...Format) {
	flag := formatFlag{format: format}
	for _, format := range allowed {
		flag.allowed = append(flag.allowed, string(format))
	}
	cmd.Flags().VarP(flag, name, shorthand, usage)
	CompleteFlag(cmd, name, flag.allowed...)
}

// AddOutputFlag gives cmd the flag -o, and returns where its value is stored.
func AddOutputFlag(cmd *cobra.Command, byDefault Format, allowed ...Format) *Format {
	AddFormatFlag(cmd, &byDefault, "output", "o", "output format", allowed...)
	return &byDefault
}

// CompleteFlag has the shell offer these values for a flag, and no file names.
func CompleteFlag(cmd *cobra.Command, flag string, values ...string) {
	CompleteFlagFunc(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// CompleteFlagFunc has the shell offer what complete returns for a flag.
func CompleteFlagFunc(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	// This fails only for a flag that does not exist or is registered twice.
	_ = cmd.RegisterFlagCompletionFunc(flag, complete)
}
