package fleet

import (
	"errors"

	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/codec"
)

// decode returns the events of a frame, which a task could have written as well as its agent.
func decode(payload []byte) ([]work.Event, error) {
	var events []work.Event
	if err := codec.Decode(payload, &events); err != nil {
		return nil, err
	}
	for _, e := range events {
		if err := Check(e); err != nil {
			return nil, err
		}
	}
	return events, nil
}

// Check refuses an event that no honest agent makes, and tames its text. One with no field set passes: it may be of a
// kind that a newer agent knows.
func Check(e work.Event) error {
	var kinds []error
	if e.Hello != nil {
		e.Hello.Host = command.Words(e.Hello.Host)
		kinds = append(kinds, nil)
	}
	if r := e.Running; r != nil {
		kinds = append(kinds, (&work.Result{Task: r.Task, Started: r.Started}).Check())
	}
	if e.Finished != nil {
		// Only a seller may say that a file stays with it.
		e.Finished.Result.Stays = false
		kinds = append(kinds, e.Finished.Result.Check())
	}
	if e.Returned != nil {
		if !e.Returned.Tasks.Within(job.MaxTasks) {
			return errors.New("a set of tasks is malformed")
		}
		kinds = append(kinds, nil)
	}
	if e.Bye != nil {
		e.Bye.Fault = command.Words(e.Bye.Fault)
		kinds = append(kinds, nil)
	}
	if len(kinds) > 1 {
		return errors.New("an event is of several kinds")
	}
	return errors.Join(kinds...)
}
