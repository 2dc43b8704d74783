package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/market/plan"
)

var (
	noon  = time.Date(2030, 1, 7, 12, 0, 0, 0, time.UTC)
	small = Job{&job.Step{Command: []string{"fit"}, Need: job.Resources{CPUs: 2}}}
)

const file = `
costLimitation = 17; // for the whole job
planTypeForFaultTolerant = "performancePrior";
lab = [
  name = "gs.example.org";
  price = 0.002;
  cores = (REMOTE_NODE_NUMOFCORE is undefined) ? 2 : REMOTE_NODE_NUMOFCORE;
];
HomeFirst = {lab, lab, "oslo"};
plan = "homefirst";
require = cores >= request_cpus && price < 1;
rank = free_cpus + (fast ? 100 : 0);
costLimitaton = 3;
`

func TestAPolicyFile(t *testing.T) {
	p, err := For(&job.Wishes{Policy: file})
	if err != nil {
		t.Fatal(err)
	}
	if *p.Budget != 17*money.Credit || p.RepairPlan != plan.PerformancePrior || p.Plan != "HomeFirst" || strings.Join(p.Rankings[0].Sites, " ") != "gs gs oslo" {
		t.Errorf("got %+v", p)
	}
	if len(p.Remarks) != 1 || !strings.HasPrefix(p.Remarks[0], "line 13, ") {
		t.Errorf("the remarks are %q", p.Remarks)
	}
	site := func(name string, cores int, price money.Amount) Site {
		return Site{Name: name, Price: price, Load: availability.Load{FreeCPUs: 4, Traits: availability.Traits{NodeCPUs: cores, Attributes: "[fast = true; price = 0]"}}}
	}
	if rank, unmet := p.Judge(noon, small, site("gs", 0, 0)); rank != 104 || unmet != "" {
		t.Errorf("a site that reports no cores has rank %v: %s", rank, unmet)
	}
	for want, s := range map[string]Site{
		"cores >= request_cpus is false": site("gs", 1, 0),
		"price < 1 is false":             site("gs", 8, money.Credit),
		"cores is not defined":           site("oslo", 8, 0),
	} {
		if _, unmet := p.Judge(noon, small, s); !strings.Contains(unmet, want) {
			t.Errorf("got %q, want %q", unmet, want)
		}
	}
}

func TestFlagsOverrideTheFile(t *testing.T) {
	p, err := For(&job.Wishes{Policy: file, Budget: new(money.Credit), Rank: "-price", Partners: []string{"oslo"}})
	if err != nil || *p.Budget != money.Credit || p.Plan != plan.Ranked || !p.Allows("oslo") || p.Allows("kyoto") {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestMistakesHaveTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"a = 1;\nb = (2;":             "p.ad, line 2, column 7: ",
		"\n  costLimitation = -1":     "costLimitation: it must be a number",
		"costLimitation = nowhere":    "nowhere is not defined",
		`plan = "quickest"`:           `plan: "quickest" is not a plan`,
		`plan = cheapest`:             "in double quotes",
		`require = "memory > 1"`:      "line 1, column 1: require: this is a string",
		`partners = "oslo"`:           "list of owners",
		`require = strcatt(name, "")`: "p.ad, line 1, column 11: ",
	} {
		if _, err := For(&job.Wishes{Policy: text, PolicyPath: "p.ad"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestRulesAdmitAndPrice(t *testing.T) {
	rules, err := ParseRules(`
night = hour < 6 || weekday == "Sun"
admit = !partner || request_cpus <= 4 || night
price = base_price * (1 + load) * (owner == "oslo" ? 0.5 : 1) * (tasks >= 100 ? 0.9 : 1)
`)
	if err != nil || len(rules.Remarks) > 0 {
		t.Fatal(rules, err)
	}
	half, base := Site{Load: availability.Load{CPUs: 8, FreeCPUs: 4}}, Prices{2 * money.Credit, 9}
	oslo, wide := Buyer{Owner: "oslo", Partner: true}, Job{&job.Step{Need: job.Resources{CPUs: 8}}}
	if p, refusal := rules.Judge(noon, half, base, oslo, small); refusal != "" || p != (Prices{1_500_000, 9}) {
		t.Errorf("got %v, %q", p, refusal)
	}
	if _, refusal := rules.Judge(noon, half, base, oslo, wide); !strings.Contains(refusal, "request_cpus <= 4") {
		t.Errorf("a partner's wide job at noon gets %q", refusal)
	}
	if _, refusal := rules.Judge(noon.Add(-9*time.Hour), half, base, oslo, wide); refusal != "" {
		t.Errorf("a partner's wide job at night gets %q", refusal)
	}
	rules, _ = ParseRules("price = misspelt * 2")
	if p, refusal := rules.Judge(noon, half, base, oslo, small); !strings.Contains(refusal, "misspelt") {
		t.Errorf("a price that is undefined gives %v, %q", p, refusal)
	}
}

func TestRulesThatCouldOnlyRefuseAreMistakes(t *testing.T) {
	for _, text := range []string{`admit = "true"`, `price = "2"`, "gpu_price = -1"} {
		if _, err := ParseRules(text); err == nil || !strings.HasPrefix(err.Error(), "line 1, column 1: ") {
			t.Errorf("%s gives %v", text, err)
		}
	}
	if _, err := ParseRules("price = getHours(absTime()) < 7 ? 1 : 2"); err != nil {
		t.Error(err)
	}
}

func TestBothSpellingsOfARequirementHold(t *testing.T) {
	p, _ := Parse("require = true; Requirements = gpus > 0")
	if _, unmet := p.Judge(noon, small, Site{}); unmet != "gpus > 0 is false" {
		t.Errorf("got %q", unmet)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for _, saved := range []string{"a\nb", "\ufeffa\r\nb", "a\rb", "\xff\xfea\x00\n\x00b\x00"} {
		if text, err := Read(strings.NewReader(saved)); text != "a\nb" || err != nil {
			t.Errorf("%q gives %q, %v", saved, text, err)
		}
	}
	for saved, want := range map[string]string{"\n// caf\xe9": "line 2 ", "a\x00": "line 1 ", strings.Repeat(" ", 1<<20): "256 KiB"} {
		if _, err := Read(strings.NewReader(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v", saved, err)
		}
	}
}
