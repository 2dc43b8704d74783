package main

import (
	"encoding/csv"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/market/access"
	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
)

func TestOperatorCommandsMakeTheirCalls(t *testing.T) {
	home, last := recording(t, json.RawMessage("null"))
	for line, want := range map[string]string{
		"invite --partner":    `POST /v1/invitations {"admin":false,"partner":true,"expires_s":86400}`,
		"access request oslo": "POST /v1/access/oslo",
		"access deny a/b":     "DELETE /v1/access/a%2Fb",
		"access list":         "GET /v1/access",
		"access grant oslo --credit unlimited --max-cpus Unlimited": `PUT /v1/access/oslo ` +
			`{"credit":null,"max_cpus":null,"max_gpus":null,"price_factor":null,"resell":false,"compete":false}`,
		"access grant oslo --run-as u --credit 0 --max-cpus 8 --max-gpus 0 --price-factor 0 --resell --compete --partition p --account a --max-time 2h " +
			"--expires 2099-01-01T00:00:00Z": `PUT /v1/access/oslo {"run_as":"u","credit":0,"max_cpus":8,"max_gpus":0,"max_time_s":7200,"price_factor":0,` +
			`"resell":true,"compete":true,"partition":"p","account":"a","expires":"2099-01-01T00:00:00Z"}`,
		"ledger":          "GET /v1/balances",
		"ledger --by job": "GET /v1/ledger",
		"ledger --since 2020-01-01T01:00:00+01:00": "GET /v1/ledger?since=2020-01-01T00%3A00%3A00Z",
		"ledger settle oslo":                       "POST /v1/balances/oslo/settle",
	} {
		if got := invoke(t.Context(), home, strings.Fields(line)...); got.code != 0 || last() != want {
			t.Errorf("%s gave %+v after %s", line, got, last())
		}
	}
}

func TestBadTermsAndLedgerFlags(t *testing.T) {
	const grant = "access grant oslo --credit 1 --max-cpus 1 "
	for line, remark := range map[string]string{
		"access":                         "one of request, grant, deny, list",
		"access grnat oslo":              "one of request",
		"access grant oslo --credit 5":   "needs --credit and --max-cpus",
		"access grant oslo --max-cpus 5": "needs --credit and --max-cpus",
		grant + "--credit 1,5":           "write unlimited",
		grant + "--credit=":              "not an amount",
		grant + "--max-cpus 0":           "from 1",
		grant + "--max-gpus many":        "whole number",
		grant + "--price-factor 50%":     "such as 0.5",
		grant + "--run-as=-x":            "one word",
		grant + "--expires 2020-01-01":   "has passed",
		"ledger --by day":                "peer, job or user",
		"ledger --audit --by job":        "not both",
		"ledger --since never":           "not a point in time",
		"ledger oslo":                    "unknown command",
		"ledger settle":                  "takes one PEER",
	} {
		invoke(t.Context(), "home", strings.Fields(line)...).expect(t, 2, "", remark)
	}
}

func TestListedTermsGrantTheSameAgain(t *testing.T) {
	terms := &access.Terms{
		RunAs: "grid", Credit: new(money.Amount(1)), MaxGPUs: new(0), MaxTime: 5400, PriceFactor: new(money.Credit / 2), Resell: true, Compete: true,
		Partition: "p", Account: "a", Expires: time.Date(2099, 1, 1, 0, 0, 0, 0, time.Local),
	}
	got := invoke(t.Context(), answering(t, 200, []api.Agreement{
		{Seller: "rome", Buyer: "lyon", State: access.Requested, Undelivered: true},
		{Seller: "lyon", Buyer: "oslo", State: access.Granted, Owes: 2, Held: money.Credit, Terms: terms},
	}), "access", "list")
	got.shows(t, "rome lyon requested, undelivered 0 0 -", "lyon oslo granted 0.000002 1 --run-as grid")
	home, last := recording(t, api.Agreement{})
	_, flags, _ := strings.Cut(got.stdout, "--")
	invoke(t.Context(), home, strings.Fields("access grant oslo --"+flags)...)
	wantJSON(t, terms, strings.TrimPrefix(last(), "PUT /v1/access/oslo "))
}

func TestLedgerSums(t *testing.T) {
	const large = 999_999_999_999_999_998 // A float64 cannot hold it.
	home, _ := recording(t,
		api.LedgerEntry{Side: "sold", Peer: "oslo", Owner: "uio", Job: "oslo-10", Origin: "oslo", User: "ann", Charge: large},
		api.LedgerEntry{Side: "bought", Peer: "rome", Owner: "cnr", Job: "oslo-10", Origin: "oslo", User: "ann", Charge: 5},
		api.LedgerEntry{Side: "sold", Peer: "oslo", Owner: "uio", Job: "oslo-9", Origin: "oslo", User: "ann", Charge: 1},
		api.LedgerEntry{Side: "bought", Peer: "oslo", Owner: "uio", Job: "lyon-1", Origin: "lyon", Charge: money.Credit},
	)
	for line, want := range map[string]string{
		"--since 7d --json": `[{"peer":"oslo","owner":"uio","bought":1,"sold":999999999999.999999},{"peer":"rome","owner":"cnr","bought":0.000005,"sold":0}]` + "\n",
		"--by job --csv":    "job,origin,user,bought,sold\nlyon-1,lyon,,1,0\noslo-9,oslo,ann,0,0.000001\noslo-10,oslo,ann,0.000005,999999999999.999998\n",
		"--by user":         "ORIGIN  USER  BOUGHT    SOLD\nlyon    -     1         0\noslo    ann   0.000005  999999999999.999999\n",
	} {
		invoke(t.Context(), home, strings.Fields("ledger "+line)...).expect(t, 0, want)
	}
	balances := answering(t, 200, []api.Balance{{Peer: "oslo", Owner: "uio", Bought: 1, Sold: 2, Owes: 3, Owed: 4, Disputed: 5}})
	invoke(t.Context(), balances, "ledger", "--csv").
		expect(t, 0, "peer,owner,bought,sold,owes,owed,disputed\noslo,uio,0.000001,0.000002,0.000003,0.000004,0.000005\n")
	empty, _ := recording[api.LedgerEntry](t)
	invoke(t.Context(), empty, "ledger", "--audit", "--json").expect(t, 0, "[]\n")
}

func TestTheAuditIsInertInASpreadsheet(t *testing.T) {
	at := time.Date(2030, 1, 7, 12, 0, 0, 0, time.Local)
	home, _ := recording(t, api.LedgerEntry{
		Side: "sold", At: at, Peer: "+1", Owner: "\t=1", Job: "a;=1", Origin: "\x00@a", User: "=1+1", RunAs: "grid", LRMJobs: []string{"7", "8"},
		Attempts: 2, Seconds: 1234567.000001, Charge: 1, Command: []string{"-2+3", "a,\"b\"\n\x1b[2J"},
	})
	rows, err := csv.NewReader(strings.NewReader(invoke(t.Context(), home, "ledger", "--audit", "--csv").stdout)).ReadAll()
	want := []string{at.Format(time.RFC3339), "sold", "'+1", "' =1", "a;'=1", "'@a", "'=1+1", "grid", "7 8", "2", "1234567.000001", "0.000001", `'-2+3 'a,"b" [2J'`}
	if err != nil || len(rows) != 2 || !slices.Equal(rows[1], want) {
		t.Errorf("got %q, %v", rows, err)
	}
	invoke(t.Context(), home, "ledger", "--audit").shows(t, "USER RUN AS LRM JOBS", "=1+1 grid 7 8")
}

func TestARefusedLedgerPrintsNoHeading(t *testing.T) {
	home := answering(t, http.StatusForbidden, api.Error{Message: "only the operator may"})
	for _, line := range []string{"ledger", "ledger --audit --csv", "ledger --by job", "access list"} {
		invoke(t.Context(), home, strings.Fields(line)...).expect(t, 1, "", "only the operator may")
	}
	invoke(t.Context(), home, "ledger", "--audit", "--json").expect(t, 1, `{"error":"only the operator may"}`+"\n")
}
