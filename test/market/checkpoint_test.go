package market

import (
	"testing"

	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestACheckpointPassesThroughASubcontractor(t *testing.T) {
	t.Parallel()
	a, b, c := chain(t)
	grant(c, b, "--run-as", clusters.Ann, "--resell")
	grant(b, a)
	task := grid.NewStepper(t, open(t))
	id := a.Souk(task.Args("submit", "--partners", "--checkpoint-every", "1s")...)
	for range 4 {
		task.AwaitAt("c")
	}
	c.Souk("drain", "--wait")
	a.Kill()
	a.Up()
	c.Souk("resume")
	task.AwaitAt("c")
	task.FinishWhole(a, id)
	if retail, wholesale := agreed(a, b), agreed(b, c); retail != a.Status(id).Cost || wholesale < credits(t, "1.4") {
		t.Errorf("the job cost %s, the subcontractor took %s and paid %s", a.Status(id).Cost, retail, wholesale)
	}
}
