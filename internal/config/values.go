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
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	maxWorkers   = 1024
	maxEntryRate = 1_000_000_000
)

// parseValue reads a key's value, or one item of its list, as the type of the key's field.
// Every error in this file finishes a sentence that begins with the value.
func parseValue(key, value string) (any, error) {
	if len(value) > maxValueSize {
		return nil, fmt.Errorf("is over the limit of %d bytes", maxValueSize)
	}
	if strings.ContainsRune(value, utf8.RuneError) { // The text decoder's stand-in for a bad byte.
		return nil, errors.New("is not UTF-8; save the file as UTF-8")
	}
	switch lower := strings.ToLower(value); key {
	case "mode":
		return choose(value, ModeFix, ModeOptIn, ModeAudit)
	case "rule":
		return choose(value, perms.Safe, perms.Kubelet)
	case "staticVolumes":
		return choose(value, StaticOptIn, StaticFix)
	case "maintain", "acl", "actAsOwner", "claimMetrics":
		return choose(value, true, false)
	case "group":
		return ParseGroup(plainID(value))
	case "owner":
		return ParseOwner(plainID(value))
	case "workers":
		return parseCount(value, maxWorkers)
	case "maxEntriesPerSecond":
		return parseCount(value, maxEntryRate)
	case "gateMaxHold":
		return parseDuration(value)
	case "rescanInterval":
		return parseInterval(value)
	case "journalMaxSize":
		return parseSize(value)
	case "exclude":
		return value, checkPattern(value)
	case "claimAnnotations":
		return choose(strings.TrimPrefix(lower, "rwx-fsgroup/"), claimAnnotationNames()...)
	case "ignoreNamespaces", "namespaces":
		return lower, refuse(content.IsDNS1123Label(lower), "the name of a namespace (patterns are not supported)")
	case "storageClasses":
		return lower, refuse(content.IsDNS1123Subdomain(lower), "the name of a StorageClass (patterns are not supported)")
	case "ignoreDrivers", "takeOverDrivers", "drivers": // In-tree plugins have a slash in their names.
		return lower, refuse(content.IsDNS1123Subdomain(strings.Replace(lower, "/", ".", 1)), "the name of a driver, such as cephfs.csi.ceph.com")
	case "key":
		return value, refuse(content.IsLabelKey(value), "the key of a label, such as pilot or example.com/tier")
	case "values":
		return value, refuse(content.IsLabelValue(value), "the value of a label: at most 63 letters, digits, and - _ . between them")
	case "operator":
		return choose(value, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)
	default:
		return nil, errors.New("is for a key that takes no value")
	}
}

// refuse puts an example in place of Kubernetes' complaints, which quote regular expressions.
func refuse(complaints []string, expected string) error {
	if len(complaints) > 0 {
		return errors.New("is not " + expected)
	}
	return nil
}

// choose returns the choice that prints as value, in any letter case.
func choose[T any](value string, choices ...T) (none T, err error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = fmt.Sprint(choice)
		if strings.EqualFold(value, names[i]) {
			return choice, nil
		}
	}
	last := len(names) - 1
	return none, fmt.Errorf("is not %s or %s%s", strings.Join(names[:last], ", "), names[last], suggest(value, names))
}

// plainID undoes what Helm does to a large number, such as OpenShift's IDs: 1.00068e+09.
func plainID(value string) string {
	if n, err := strconv.ParseFloat(value, 64); err == nil && strings.Contains(value, "e+") {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return value
}

func parseCount(value string, limit int) (int, error) {
	// As a float, because Helm renders a million as 1e+06.
	n, err := strconv.ParseFloat(strings.ReplaceAll(value, "_", ""), 64)
	inRange := n >= 0 && n <= float64(limit)
	if err != nil || n != math.Trunc(n) || !inRange {
		return 0, fmt.Errorf("is not a whole number from 0 to %d", limit)
	}
	if _, decimals, _ := strings.Cut(value, "."); decimals == "000" {
		return 0, errors.New("could be a decimal or thousands; write it without the point")
	}
	return int(n), nil
}

func parseDuration(value string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	if err != nil || d < 0 {
		return 0, errors.New("is not a length of time with its unit, such as 90s or 5m")
	}
	return d, nil
}

func parseInterval(value string) (time.Duration, error) {
	const minInterval = time.Second // Each rescan reads the whole volume.
	d, err := parseDuration(value)
	tooShort := d != 0 && d < minInterval
	if err != nil || tooShort {
		return 0, fmt.Errorf("is not 0, for never, or a length of time from %s, such as 90m or 168h (there is no unit for days)", minInterval)
	}
	return d, nil
}

func parseSize(value string) (int64, error) {
	// Kubernetes spells its units k, M, G and Ki, Mi, Gi. Its m, a thousandth,
	// is never what someone means by a size.
	spelled := strings.TrimSuffix(strings.ToUpper(strings.ReplaceAll(value, " ", "")), "B")
	spelled = strings.NewReplacer("KI", "Ki", "K", "k", "I", "i").Replace(spelled)
	errNoSize := errors.New("is not a size from 1Ki to 1Ti, such as 256Mi, or 0 for no journals")
	// A Quantity is exact, so for 1E999999999 it would work out all the digits.
	if hugeExponent := regexp.MustCompile(`E[+-]?0*[1-9]\d\d`); hugeExponent.MatchString(spelled) {
		return 0, errNoSize
	}
	size, err := resource.ParseQuantity(spelled)
	if err != nil {
		return 0, errNoSize
	}
	inRange := size.CmpInt64(1<<10) >= 0 && size.CmpInt64(1<<40) <= 0
	if !inRange && !size.IsZero() {
		return 0, errNoSize
	}
	return size.Value(), nil
}

// ParseExclude reads names or globs that are separated by commas. Its error finishes a sentence that begins with the value.
func ParseExclude(value string) ([]string, error) {
	var patterns []string
	for pattern := range strings.SplitSeq(value, ",") {
		pattern = strings.TrimSpace(pattern)
		if pattern == "" || slices.Contains(patterns, pattern) {
			continue
		}
		if err := checkPattern(pattern); err != nil {
			return nil, fmt.Errorf("has %s, which %w", text.Quote(pattern), err)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

func checkPattern(pattern string) error {
	if slices.Contains([]string{"", ".", ".."}, pattern) || strings.ContainsAny(pattern, "/\x00") {
		return errors.New("is not a file name; names match at any depth, so give no path")
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return errors.New(`is not a valid glob; write \[ for a bracket and \\ for a backslash`)
	}
	return nil
}
