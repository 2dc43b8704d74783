package job

import (
	"cmp"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for a zone whose clocks change

	"github.com/souk/souk/market/money"
)

var monday = time.Date(2030, 1, 7, 12, 30, 0, 0, time.FixedZone("CET", 3600))

func TestMoments(t *testing.T) {
	for want, texts := range map[string]string{
		"2030-01-07 12:30:00": "now|now+0",
		"2030-01-07 12:31:00": "now+60|now+60seconds|60s|1m|+1min",
		"2030-01-07 14:30:00": "2h|+2h|now+2hours|NOW + 2 hour|in 2 hours|1h60m|now+1h60m",
		"2030-01-21 12:30:00": "now+2weeks|14d|2w",
		"2030-01-07 16:00:00": "16:00|16:00:00|4pm|4:00 PM|teatime|today 16:00|Mon 16:00|2030-01-07T15:00:00Z|2030-01-07t17:00:00+02:00",
		"2030-01-08 00:00:00": "midnight|24:00|12am|tomorrow|tue|2030-01-08|01/08|1/8/30|010830|01.08.30",
		"2030-01-08 08:00:00": "8:00|8am|tomorrow 08:00|8am tomorrow|Tuesday 8am|2030-01-08T08:00|2030-01-08 08:00:00|01/08/30-08:00",
		"2030-01-12 00:00:00": "sat",
		"2030-01-14 00:00:00": "monday",
		"2031-01-02 00:00:00": "01/02",
		"2032-02-29 00:00:00": "02/29",
	} {
		for text := range strings.SplitSeq(texts, "|") {
			if got, err := ParseMoment(text, monday); err != nil || got.In(monday.Location()).Format(time.DateTime) != want {
				t.Errorf("%s is %v, %v; want %s", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", "soon", "90", "1200", "10.30", "25:00", "12:60", "13pm", "2030-02-30", "31/01/2030", "-2h", "unlimited",
		"now+1month", "now+9999999999999999999999", "9999-01-01", "0001-01-01"} {
		if got, err := ParseMoment(text, monday); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
	for text, want := range map[string]string{"7d": "2029-12-31 12:30:00", "fri": "2030-01-04 00:00:00", "18:00": "2030-01-06 18:00:00"} {
		if got, err := ParsePast(text, monday); err != nil || got.Format(time.DateTime) != want {
			t.Errorf("since %s is %v, %v", text, got, err)
		}
	}
}

func TestATimeOfDayIsThatOnTheWall(t *testing.T) {
	paris, _ := time.LoadLocation("Europe/Paris")
	got, err := ParseMoment("08:00", time.Date(2030, 3, 30, 22, 0, 0, 0, paris))
	if err != nil || got.Format(time.RFC3339) != "2030-03-31T08:00:00+02:00" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWindows(t *testing.T) {
	for text, want := range map[string]string{
		"22:00-06:00":         "daily 22:00-06:00",
		"10pm – 6am":          "daily 22:00-06:00",
		"18-24":               "daily 18:00-00:00",
		"Mon-Fri 18:00-08:00": "Mon,Tue,Wed,Thu,Fri 18:00-08:00",
		"Sat,Sun":             "Sat,Sun",
		"weekends":            "Sat,Sun",
		"friday - mon, wed":   "Mon,Wed,Fri,Sat,Sun",
		"sun noon-midnight":   "Sun 12:00-00:00",
	} {
		if w, err := parseWindow(text, monday); err != nil || w.String() != want {
			t.Errorf("%s is %v, %v", text, w, err)
		}
	}
	for _, text := range []string{" ", ",", "22:00", "night", "Mon-", "s", "24:00-06:00", "22:00-25:00", "1-2,3-4"} {
		if w, err := parseWindow(text, monday); err == nil {
			t.Errorf("%q is %v", text, w)
		}
	}
	d, _ := mustRead(t, source("", "window=Mon-Fri 18:00-08:00"))
	from, until := d.Spec.Opens(monday)
	wantEqual(t, []time.Duration{from.Sub(monday), until.Sub(from)}, []time.Duration{330 * time.Minute, 14 * time.Hour})
}

func TestEveryWish(t *testing.T) {
	d, step := mustRead(t, source("#SBATCH -b 0108 --dead=2001-01-01\n#SOUK --partners --rank '-price'\ntrue",
		"plan=HomeFirst", "worth=0.5", "budget=0", "test-jobs=2", "test-budget=1", "deadline=2d", "window=Sun",
		"require=ssd", "no-subcontract=true", "policy=a = 1"))
	wantEqual(t, d.Spec.Wishes, Wishes{
		Plan: "homefirst", Worth: new(money.Credit / 2), Budget: new(money.Amount(0)), TestJobs: 2, TestBudget: new(money.Credit),
		Begin: monday.Add(690 * time.Minute), Deadline: monday.Add(2 * day), Window: &Window{Days: 1, Length: 86400, Offset: 3600},
		Require: "ssd", Rank: "-price", Partners: []string{AnyOwner}, NoSubcontract: true, Policy: "a = 1", PolicyPath: "/home/ann/p.ad",
	})
	wantEqual(t, step.Batch, Batch{})

	w, err := ReadWishes(source("", "partners=Oslo, kyoto", "plan=3"))
	wantEqual(t, err, nil)
	wantEqual(t, w, Wishes{Plan: "3", Partners: []string{"oslo", "kyoto"}})
}

func TestWishOptionsSetEveryWishAndNothingElse(t *testing.T) {
	values := map[string]string{"begin": "1h", "deadline": "2h", "window": "Sun", "policy": "a = 1"}
	var flags []string
	for _, o := range WishOptions() {
		if o.Arg == "" {
			values[o.Name] = "true"
		}
		flags = append(flags, o.Name+"="+cmp.Or(values[o.Name], "1"))
	}
	wishes, err := ReadWishes(source("", flags...))
	wantEqual(t, err, nil)
	plain, _ := mustRead(t, source(""))
	wishful, _ := mustRead(t, source("", flags...))
	plain.Spec.Wishes = wishes
	wantEqual(t, wishful, plain)
	for field, value := range reflect.ValueOf(wishes).Fields() {
		if value.IsZero() && field.Name != "PlanCost" {
			t.Errorf("no option sets %s", field.Name)
		}
	}
}

func TestBadWishes(t *testing.T) {
	for flags, want := range map[string]string{
		"budget=-1":            "--budget: ",
		"deadline=yesterday":   "has passed",
		"deadline=1h|begin=2h": "not after --begin",
		"partners=":            "name the owners",
		"partners=false":       "name the owners",
		"each-line=-|policy=-": "has taken standard input",
		"partners=a,*":         "cannot name an owner",
		"require=a &&":         "--require: line 1, column 5",
		"policy=a = 1;\nb = ;": "/home/ann/p.ad, line 2, column 5",
	} {
		_, err := Read(source("", strings.Split(flags, "|")...))
		wantError(t, err, want)
	}
	minus, far := new(money.Amount(-1)), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, w := range []Wishes{
		{Plan: "a\x1b"}, {Plan: "fastest", PlanCost: new(money.Credit)}, {Plan: "1", PlanCost: minus}, {Worth: minus}, {Budget: new(money.Max + 1)},
		{TestJobs: -1}, {TestBudget: minus}, {Begin: far}, {Deadline: far}, {Window: &Window{Length: 1}}, {Window: &Window{Days: 1}},
		{Window: &Window{Days: 1, Length: 1, Offset: Seconds(math.NaN())}}, {Require: "("}, {Rank: "("}, {Partners: []string{""}},
		{Policy: strings.Repeat(" ", 1<<20)}, {PolicyPath: "p.ad"},
	} {
		d, _ := mustRead(t, source(""))
		if d.Spec.Wishes = w; d.Spec.Check() == nil {
			t.Errorf("accepted %.200v", w)
		}
	}
}

// FuzzTimes checks that whatever is read passes a node's check, and that a window reads back as it is shown.
func FuzzTimes(f *testing.F) {
	for _, seed := range []string{"now+1hour", "01/08/30-08:00", "8am tomorrow", "Mon-Fri 18:00-08:00:30", "sat,sun"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var w Wishes
		if begin, err := ParseMoment(text, monday); err == nil {
			w.Begin = begin
		}
		if w.Window, _ = parseWindow(text, monday); w.Window != nil {
			again, _ := parseWindow(w.Window.String(), monday)
			wantEqual(t, again, w.Window)
		}
		wantEqual(t, w.Check(), nil)
	})
}
