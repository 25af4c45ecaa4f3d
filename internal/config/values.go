package config

import (
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// The errors here finish a sentence that begins with the value.

func choose[T any](dst *T, value string, choices ...T) error {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = fmt.Sprint(choice)
		if strings.EqualFold(value, names[i]) {
			*dst = choice
			return nil
		}
	}
	last := len(names) - 1
	return fmt.Errorf("is not %s or %s%s", strings.Join(names[:last], ", "), names[last], suggest(value, names))
}

func setCount(dst *int, value string, limit int) error {
	// As a float, because Helm renders a million as 1e+06.
	n, err := strconv.ParseFloat(strings.ReplaceAll(value, "_", ""), 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > float64(limit) {
		return fmt.Errorf("is not a whole number from 0 to %d", limit)
	}
	if _, decimals, _ := strings.Cut(value, "."); decimals == "000" {
		return errors.New("could be a decimal or thousands; write it without the point")
	}
	*dst = int(n)
	return nil
}

func setDuration(dst *time.Duration, value string) error {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	if err != nil || d < 0 {
		return errors.New("is not a length of time with its unit, such as 90s or 5m")
	}
	*dst = d
	return nil
}

func setInterval(dst *time.Duration, value string) error {
	// Each rescan reads the whole volume.
	const minInterval = time.Second
	if err := setDuration(dst, value); err != nil || *dst != 0 && *dst < minInterval {
		return fmt.Errorf("is not 0, for never, or a length of time from %s, such as 90m or 168h (there is no unit for days)", minInterval)
	}
	return nil
}

func setSwitch(dst *bool, value string) error {
	if *dst = strings.EqualFold(value, "true"); !*dst && !strings.EqualFold(value, "false") {
		return errors.New("is not true or false")
	}
	return nil
}

func setSize(dst *int64, value string) error {
	// Kubernetes spells its units k, M, G and Ki, Mi, Gi. Its m, a thousandth,
	// is never what someone means by a size.
	spelled := strings.TrimSuffix(strings.ToUpper(strings.ReplaceAll(value, " ", "")), "B")
	spelled = strings.NewReplacer("KI", "Ki", "K", "k", "I", "i").Replace(spelled)
	// A Quantity is exact, and would work out all the digits that an exponent asks for.
	if !regexp.MustCompile(`E[+-]?0*[1-9]\d\d`).MatchString(spelled) {
		if size, err := resource.ParseQuantity(spelled); err == nil && size.CmpInt64(1<<10) >= 0 && size.CmpInt64(1<<40) <= 0 {
			*dst = size.Value()
			return nil
		}
	}
	return errors.New("is not a size from 1Ki to 1Ti, such as 256Mi")
}

func showSize(size int64) string {
	return resource.NewQuantity(size, resource.BinarySI).String()
}

func addNamespace(list *[]string, name string) error {
	name = strings.ToLower(name)
	if len(content.IsDNS1123Label(name)) > 0 {
		return errors.New("is not the name of a namespace (patterns are not supported)")
	}
	add(list, name)
	return nil
}

func addStorageClass(list *[]string, name string) error {
	name = strings.ToLower(name)
	if len(content.IsDNS1123Subdomain(name)) > 0 {
		return errors.New("is not the name of a StorageClass (patterns are not supported)")
	}
	add(list, name)
	return nil
}

func addDriver(list *[]string, name string) error {
	name = strings.ToLower(name)
	// In-tree plugins have a slash in their names.
	if len(content.IsDNS1123Subdomain(strings.Replace(name, "/", ".", 1))) > 0 {
		return errors.New("is not the name of a driver, such as cephfs.csi.ceph.com")
	}
	add(list, name)
	return nil
}

func addAnnotation(list *[]string, written string) error {
	var name string
	if err := choose(&name, strings.TrimPrefix(strings.ToLower(written), "rwx-fsgroup/"), AnnotationNames()...); err != nil {
		return err
	}
	add(list, name)
	return nil
}

// ParseExclude reads names or globs that are separated by commas. Its error finishes a sentence that begins with the value.
func ParseExclude(value string) ([]string, error) {
	var patterns []string
	for pattern := range strings.SplitSeq(value, ",") {
		if pattern = strings.TrimSpace(pattern); pattern == "" {
			continue
		}
		if err := addPattern(&patterns, pattern); err != nil {
			return nil, fmt.Errorf("has %s, which %w", text.Quote(pattern), err)
		}
	}
	return patterns, nil
}

func addPattern(list *[]string, pattern string) error {
	if pattern == "" || pattern == "." || pattern == ".." || strings.ContainsAny(pattern, "/\x00") {
		return errors.New("is not a file name; names match at any depth, so give no path")
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return errors.New(`is not a valid glob; write \[ for a bracket and \\ for a backslash`)
	}
	add(list, pattern)
	return nil
}

func add(list *[]string, item string) {
	if !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

func splitNames(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
