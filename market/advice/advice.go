// Package advice weighs moving a running job's tasks from one site to another, and says whether to ask the user first.
// It only proposes: package buyer finds the causes and makes the moves.
package advice

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/span"
)

// State is the stage of a piece of advice. Its values are stored, and shown to users.
type State string

// The stages. Only Proposed advice can change.
const (
	Proposed State = "proposed"
	Used     State = "used"
	Denied   State = "denied"
	Expired  State = "expired"
)

// Cause is what gave rise to advice. Its values are stored, and shown to users.
type Cause string

// The causes.
const (
	Failure      Cause = "failure"
	Slowdown     Cause = "slowdown"
	Queue        Cause = "queue"
	Availability Cause = "availability"
	NewSite      Cause = "new-site"
	Price        Cause = "price"
	Deadline     Cause = "deadline"
	Budget       Cause = "budget"
)

// Advice is a change to a running job.
type Advice struct {
	// Number counts within the job, which User submitted.
	Number    int       `msgpack:"number"`
	Job       string    `msgpack:"job"`
	JobNumber uint64    `msgpack:"job_number"`
	User      string    `msgpack:"user,omitempty"`
	State     State     `msgpack:"state"`
	At        time.Time `msgpack:"at"`
	Cause     Cause     `msgpack:"cause"`
	// Reason is the cause in words.
	Reason string `msgpack:"reason"`

	// From and To are sites. To is empty if the tasks go wherever there is room, and both are if none moves.
	From  string `msgpack:"from,omitempty"`
	To    string `msgpack:"to,omitempty"`
	Tasks int    `msgpack:"tasks"`
	// Running is those of the tasks that would be stopped. Named is those that are known by number, and Names the same for people.
	Running span.Set `msgpack:"running,omitempty"`
	Named   span.Set `msgpack:"named,omitempty"`
	Names   string   `msgpack:"names,omitempty"`
	// TimeChange is how much later they end, and CostChange how much more they cost than was agreed.
	TimeChange time.Duration `msgpack:"time_change,omitempty"`
	CostChange money.Amount  `msgpack:"cost_change,omitempty"`
	// Budget, if set, is what accepting raises the job's budget to.
	Budget money.Amount `msgpack:"budget,omitempty"`
}

// ID names the advice at every site of its job's owner.
func (a *Advice) ID() string { return a.Job + ":" + strconv.Itoa(a.Number) }

// ParseID reads an id such as lyon-42:1.
func ParseID(text string) (of job.ID, number int, err error) {
	name, digits, _ := strings.Cut(text, ":")
	of, err = job.ParseID(name)
	if number, _ = strconv.Atoi(digits); err != nil || number < 1 || strings.Contains(name, ".") {
		return of, 0, fmt.Errorf("%.80q does not name advice; 'souk advice' lists ids such as lyon-42:1", text)
	}
	return of, number, nil
}

// Like reports whether two pieces have the same cause and sites.
func (a *Advice) Like(b *Advice) bool { return a.Cause == b.Cause && a.From == b.From && a.To == b.To }

// Asks reports whether the advice waits for the user. A move that costs no more does not, nor does a repair within the budget.
func (a *Advice) Asks() bool { return a.Budget > 0 || a.CostChange > 0 && a.Cause != Failure }
