//go:build linux && amd64

package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

const tableHead = "| Work | Peer | Floor | ktext | Ratio | Target | Met |\n|---|---|---|---|---|---|---|\n"

// row is one line of the table. Less is better in all of them.
type row struct {
	work              string
	peer, floor, ours *figure
	// unit is nanoseconds if nil.
	unit func(float64) string
	// The target is to cost at most 1/share of the peer, or at most limit.
	share, limit float64
}

func (r row) String() string {
	if r.unit == nil {
		r.unit = nanos
	}
	if r.ours.err == nil && r.ours.median() <= 0 {
		r.ours = &figure{err: errors.New("lost in the noise")}
	}
	var ratio, target, met string
	limit := r.limit
	if r.peer != nil && r.peer.err == nil && r.ours.err == nil {
		ratio = digits(r.ours.median() / r.peer.median())
		if r.share != 0 {
			limit = r.peer.median() / r.share
		}
	}
	if r.share != 0 {
		target = "ratio " + digits(1/r.share)
	} else if r.limit != 0 {
		target = r.unit(r.limit)
	}
	if limit != 0 && r.ours.err == nil {
		if met = "yes"; r.ours.median() > limit {
			met = "**no**"
		}
	}
	return "| " + strings.Join([]string{r.work, r.cell(r.peer), r.cell(r.floor), r.cell(r.ours), ratio, target, met}, " | ") + " |"
}

func (r row) cell(f *figure) (text string) {
	if f == nil {
		return ""
	}
	if f.name != "" {
		text = f.name + ": "
	}
	if f.err != nil {
		const most = 160
		reason := strings.Join(strings.Fields(strings.ReplaceAll(f.err.Error(), "|", " ")), " ")
		return fmt.Sprintf("%snot measured (%.*s)", text, most, reason)
	}
	return text + r.unit(f.median())
}

// digits shows three significant digits, or all of a larger whole number.
func digits(v float64) string {
	if math.Abs(v) < 1000 {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func scaled(v float64, units ...string) string {
	for ; math.Abs(v) >= 1000 && len(units) > 1; units = units[1:] {
		v /= 1000
	}
	return digits(v) + " " + units[0]
}

func nanos(v float64) string  { return scaled(v, "ns", "µs", "ms", "s") }
func octets(v float64) string { return scaled(v, "B", "kB", "MB", "GB") }
