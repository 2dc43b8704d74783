package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/money"
)

const maxTestJobs = 10_000

// ReadWishes reads flags that are among WishOptions, for a job that exists.
func ReadWishes(source Source) (Wishes, error) {
	r := newRequest(source)
	if err := r.applyAll(nil); err != nil {
		return Wishes{}, err
	}
	if err := r.settleWishes(); err != nil {
		return Wishes{}, err
	}
	return r.draft.Spec.Wishes, r.draft.Spec.Wishes.Check()
}

func setPlan(r *request, u use) error {
	r.draft.Spec.Plan = strings.ToLower(strings.TrimSpace(u.value))
	return checkPlan(r.draft.Spec.Plan)
}

func credits(field func(*Wishes) **money.Amount) setter {
	return func(r *request, u use) error {
		amount, err := money.Parse(u.value)
		*field(&r.draft.Spec.Wishes) = &amount
		return err
	}
}

func setTestJobs(r *request, u use) (err error) {
	r.testJobs = u
	r.draft.Spec.TestJobs, err = parseCount(u.value, 0, maxTestJobs)
	return err
}

func (r *request) moment(u use) (time.Time, error) {
	if u.layer == sbatchLine {
		return parseSlurmMoment(u.value, r.source.Now, 1)
	}
	return ParseMoment(u.value, r.source.Now)
}

func setBegin(r *request, u use) (err error) {
	r.draft.Spec.Begin, err = r.moment(u)
	return err
}

func setDeadline(r *request, u use) (err error) {
	r.deadline = u
	r.draft.Spec.Deadline, err = r.moment(u)
	return err
}

func setWindow(r *request, u use) (err error) {
	r.draft.Spec.Window, err = parseWindow(u.value, r.source.Now)
	return err
}

func expression(field func(*Wishes) *string) setter {
	return func(r *request, u use) error {
		*field(&r.draft.Spec.Wishes) = u.value
		return checkExpression(u.value)
	}
}

func setAvailability(r *request, u use) (err error) {
	r.draft.Spec.Availability, err = ParseLevel(u.value)
	return err
}

// ParseLevel reads a share from 0 to 1, or a percentage with its sign.
func ParseLevel(text string) (float64, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	if digits = strings.Replace(strings.TrimSpace(digits), ",", ".", 1); percent {
		digits += "e-2"
	}
	level, err := strconv.ParseFloat(digits, 64)
	if err != nil || checkLevel(level) != nil {
		return 0, fmt.Errorf("%.40q is not a level; write a number from 0 to 1, as in 0.99, or a percentage, as in 99%%", text)
	}
	return level, nil
}

func checkLevel(level float64) error {
	if level >= 0 && level <= 1 {
		return nil
	}
	return fmt.Errorf("%g is not from 0 to 1", level)
}

func setPartners(r *request, u use) error {
	w := &r.draft.Spec.Wishes
	switch value := strings.ToLower(u.value); {
	// An empty flag is more likely an unset variable than a wish to trust everyone, and "false" could not undo a policy.
	case value == "false", value == "" && u.layer == flag:
		return errors.New("name the owners, as in --partners=oslo,kyoto, or leave the option out")
	case value == "", value == "true", value == "any", value == "all":
		w.Partners = []string{AnyOwner}
	default:
		w.Partners = strings.Split(strings.ReplaceAll(value, ", ", ","), ",")
	}
	return checkPartners(w.Partners)
}

func setNoSubcontract(r *request, u use) (err error) {
	r.draft.Spec.NoSubcontract, err = u.switchedOn()
	return err
}

// settleWishes looks only at the uses that count, so that a flag can stand in for a directive that has gone stale.
func (r *request) settleWishes() error {
	w := &r.draft.Spec.Wishes
	if r.deadline.given() && !w.Deadline.After(r.source.Now) {
		return r.deadline.wrap(fmt.Errorf("%s has passed; give a later time", w.Deadline.Format(time.DateTime)))
	}
	if !r.policy.given() {
		return nil
	}
	if r.policy.value == "-" && r.eachLine.value == "-" {
		return r.policy.wrap(errors.New("--each-line has taken standard input; name a file"))
	}
	file, err := r.file(r.policy)
	if err != nil {
		return r.policy.wrap(err)
	}
	if w.Policy, w.PolicyPath, err = r.source.ReadPolicy(file); err == nil {
		err = ifSet(w.Policy, w.checkPolicy)
	}
	if err != nil {
		return r.policy.wrap(err)
	}
	// An empty file is a policy too, and must not pass for none, which the node's would replace.
	w.Policy = cmp.Or(w.Policy, "\n")
	return nil
}

// Check refuses wishes that are malformed or past a limit. What a plan's name and the policy mean is for package policy.
func (w *Wishes) Check() error {
	moment := func(t time.Time) error {
		if t.IsZero() {
			return nil
		}
		return checkMoment(t)
	}
	if row, _ := strconv.Atoi(w.Plan); w.PlanCost != nil && row < 1 {
		return errors.New("--plan: a plan's cost goes only with the number of a row")
	}
	if !w.Deadline.IsZero() && !w.Deadline.After(w.Begin) {
		return fmt.Errorf("--deadline: %s is not after --begin, %s; move one of the two", w.Deadline.Format(time.DateTime), w.Begin.Format(time.DateTime))
	}
	return cmp.Or(
		about("--plan", cmp.Or(ifSet(w.Plan, checkPlan), checkCredits(w.PlanCost))),
		about("--worth", checkCredits(w.Worth)),
		about("--budget", checkCredits(w.Budget)),
		about("--test-jobs", checkRange(w.TestJobs, 0, maxTestJobs)),
		about("--test-budget", checkCredits(w.TestBudget)),
		about("--begin", moment(w.Begin)),
		about("--deadline", moment(w.Deadline)),
		about("--window", w.Window.check()),
		about("--require", ifSet(w.Require, checkExpression)),
		about("--rank", ifSet(w.Rank, checkExpression)),
		about("--availability", checkLevel(w.Availability)),
		about("--partners", checkPartners(w.Partners)),
		about("--policy", ifSet(w.PolicyPath, checkFolder)),
		ifSet(w.Policy, w.checkPolicy),
	)
}

func checkPlan(plan string) error {
	if plan == "" || plan[0] == '-' || strings.Trim(plan, "+0") == "" {
		return fmt.Errorf("%.80q is not a plan; give a name such as fastest, the number of a row of 'souk plans', or ask", plan)
	}
	return checkLine(plan, classad.MaxNameBytes)
}

func checkCredits(amount *money.Amount) error {
	if amount != nil && (*amount < 0 || *amount > money.Max) {
		return fmt.Errorf("%s is not between 0 and %s credits", amount, money.Max)
	}
	return nil
}

func checkExpression(text string) error {
	_, err := classad.ParseExpr(text)
	return cmp.Or(err, checkText(text, classad.MaxExprBytes))
}

func (w *Wishes) checkPolicy(text string) error {
	_, err := classad.ParseAd(text)
	if err = cmp.Or(err, checkText(text, classad.MaxAdBytes)); err != nil {
		return fmt.Errorf("%s, %w", cmp.Or(w.PolicyPath, "the policy"), err)
	}
	return nil
}

func checkPartners(owners []string) error {
	if len(owners) > maxSites {
		return fmt.Errorf("it names more than %d owners", maxSites)
	}
	if slices.Equal(owners, []string{AnyOwner}) {
		return nil
	}
	return checkEach(owners, func(owner string) error {
		if CheckSiteName(owner) != nil {
			return fmt.Errorf("%.60q cannot name an owner; 'souk peers' shows them", owner)
		}
		return nil
	})
}
