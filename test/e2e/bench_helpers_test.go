//go:build linux && soak

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// printTable prints Markdown. The cells of the header and of each row are joined by " | ".
func printTable(header string, rows ...string) {
	fmt.Printf("\n| %s |\n|%s\n", header, strings.Repeat("---|", 1+strings.Count(header, "|")))
	for _, row := range rows {
		fmt.Printf("| %s |\n", row)
	}
}

// percentiles gives the cells for the median, p99 and the slowest.
func percentiles(times []time.Duration) string {
	slices.Sort(times)
	n := len(times)
	return millis(times[n/2]) + " | " + millis(p99(times)) + " | " + millis(times[n-1])
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func p99(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[(99*len(times)-1)/100]
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
