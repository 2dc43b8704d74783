package fleet

import (
	"context"
	"fmt"
	"testing"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/test/expect"
)

// A recorder refuses every request, and gives its shape as the reason.
type recorder struct{ lrm.Driver }

func (recorder) Submit(_ context.Context, r lrm.Request) (string, error) {
	return "", fmt.Errorf("%w: %d MB, %v, exclusive %v", lrm.ErrRefused, r.Shape.Size.MemMB, r.Shape.Sbatch, r.Shape.Exclusive)
}

func TestNoMemoryIsKeptFromTheBatchSystemAlone(t *testing.T) {
	t.Parallel()
	r := onThisHost(t, func(c *Config, _ *pace) { c.Driver, c.NoMemory = recorder{c.Driver}, true })
	shape := work.Shape{Size: job.Resources{CPUs: 1, MemMB: 100}, Sbatch: []string{"--nice", job.AllMemory}}
	r.Do(negotiation.Command{Tag: tag, Verb: negotiation.Start, Shape: shape})
	expect.Mentions(t, r.await(tag, ended).Reason, ": 0 MB, [--nice], exclusive true")
	setup, err := r.dir(tag).Setup()
	expect.Must(t, err)
	expect.Equal(t, "the agent's memory", setup.Shape.Size.MemMB, 100)
}
