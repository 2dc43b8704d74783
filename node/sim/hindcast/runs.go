package hindcast

import (
	"cmp"
	"time"

	"github.com/souk/souk/availability/forecast"
	"github.com/souk/souk/node/sim/swf"
)

// Score is how well one method forecast run times.
type Score struct {
	Jobs         int     `json:"jobs"`
	Accuracy     float64 `json:"accuracy"`
	MeanAbsError float64 `json:"mean_abs_error_s"`
}

// user is what the methods know of one user.
type user struct {
	adjsa          forecast.ADJSA
	last, previous time.Duration
	history        forecast.History
}

// methods forecast a job's run time, or return zero to leave it at the request.
var methods = [...]struct {
	name    string
	predict func(*user, swf.Job) time.Duration
}{
	{"user", func(*user, swf.Job) time.Duration { return 0 }},
	{"adjsa", func(u *user, _ swf.Job) time.Duration { return u.adjsa.Estimate() }},
	{"last-two", func(u *user, _ swf.Job) time.Duration { return (u.last + cmp.Or(u.previous, u.last)) / 2 }},
	{"souk", func(u *user, j swf.Job) time.Duration {
		return u.history.Predict(command(j), j.Request, j.Cores).Best()
	}},
}

// Methods names the ways to forecast a run time, with Souk's last.
func Methods() (names []string) {
	for _, m := range methods {
		names = append(names, m.name)
	}
	return names
}

func command(j swf.Job) forecast.Command { return forecast.Command(j.Executable - swf.Unknown) }

// Runs scores every method on the jobs that state a time limit. It returns nil if none does.
func Runs(jobs []swf.Job) map[string]Score {
	if jobs = only(jobs, func(j swf.Job) bool { return j.Requested }); len(jobs) == 0 {
		return nil
	}
	users := map[int]*user{}
	var accuracy, off [len(methods)]float64
	replay(jobs, ended, func(i int) {
		j, u := jobs[i], users[jobs[i].User]
		u.adjsa.Observe(j.Run)
		u.last, u.previous = j.Run, u.last
		u.history.Observe(command(j), j.Request, j.Cores, j.Run)
	}, func(i int) {
		j := jobs[i]
		if users[j.User] == nil {
			users[j.User] = &user{}
		}
		for k, m := range methods {
			guess := min(cmp.Or(m.predict(users[j.User], j), j.Request), j.Request)
			accuracy[k] += forecast.Accuracy(guess, j.Run)
			off[k] += (guess - j.Run).Abs().Seconds()
		}
	})
	scores, n := map[string]Score{}, float64(len(jobs))
	for k, m := range methods {
		scores[m.name] = Score{len(jobs), accuracy[k] / n, off[k] / n}
	}
	return scores
}
