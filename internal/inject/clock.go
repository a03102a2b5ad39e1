package inject

import (
	"errors"
	"time"

	"github.com/ktext/ktext/target"
)

// Sample is a reading of the monotonic clock between two of the counter.
type Sample struct {
	Before, After uint64
	Nanos         int64
}

// Slack is how far Ticks may be from the truth.
func (s Sample) Slack() uint64 { return (s.After-s.Before)/2 + 1 }

// Ticks is the counter at Nanos.
func (s Sample) Ticks() uint64 { return s.Before + (s.After-s.Before)/2 }

// Calibrate samples until one is far enough from first to give the counter's
// rate to a thousandth.
func Calibrate(first Sample, sample func() (Sample, error)) (target.Clock, error) {
	for pause := 50 * time.Microsecond; pause < 10*time.Second; pause *= 2 {
		now, err := sample()
		if err != nil {
			return target.Clock{}, err
		}
		if ticks := now.Ticks() - first.Ticks(); ticks/1000 > first.Slack()+now.Slack() && now.Nanos > first.Nanos {
			return target.Clock{Ticks: now.Ticks(), Nanos: now.Nanos, Hz: 1e9 * float64(ticks) / float64(now.Nanos-first.Nanos)}, nil
		}
		time.Sleep(pause)
	}
	return target.Clock{}, errors.New("the target's counter does not run")
}
