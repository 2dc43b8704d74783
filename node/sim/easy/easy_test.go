package easy

import "testing"

func submit(t *testing.T, c *Cluster, jobs ...*Job) {
	t.Helper()
	for _, j := range jobs {
		if err := c.Submit(0, j); err != nil {
			t.Fatal(err)
		}
	}
	c.Schedule(0)
}

func TestBackfillingNeverDelaysTheHead(t *testing.T) {
	c := New(10)
	head := &Job{Cores: 9, Request: 50, Run: 50}
	long := &Job{Cores: 2, Request: 101, Run: 1}
	spare := &Job{Cores: 1, Request: 500, Run: Never}
	short := &Job{Cores: 3, Request: 100, Run: 100}
	submit(t, c, &Job{Cores: 6, Request: 100, Run: 100}, head, long, spare, short)
	Grid{c}.RunUntil(Never)
	if head.Started != 100 || long.Started != 150 || spare.Started != 0 || spare.Ended != 500 || short.Started != 0 {
		t.Errorf("head %+v, long %+v, spare %+v, short %+v", head, long, spare, short)
	}
}

func TestCancelAndEnd(t *testing.T) {
	c := New(1)
	pilot, second, third := &Job{Cores: 1, Request: 100, Run: Never}, &Job{Cores: 1, Request: 9}, &Job{Cores: 1, Request: 9, Run: 5}
	c.OnEnd = func(*Job) { c.Cancel(second) }
	submit(t, c, pilot, second, third)
	if c.Cancel(pilot) || c.End(7, second) || !c.End(7, pilot) {
		t.Fatal("only a waiting job can be cancelled, and only a running one ended")
	}
	c.Schedule(7)
	if next := (Grid{c}).NextEnd(); second.State != Cancelled || third.Started != 7 || next != 12 {
		t.Errorf("second %+v, third %+v, next end %d", second, third, next)
	}
	if c.Submit(7, &Job{Cores: 2, Request: 1}) == nil {
		t.Error("a job wider than the cluster was queued")
	}
}
