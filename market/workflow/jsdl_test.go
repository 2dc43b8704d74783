package workflow

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/test/expect"
)

const fullJSDL = `<?xml version="1.0" encoding="ISO-8859-1"?>
<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl" xmlns:p="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
<JobDescription>
<JobIdentification><JobName>caf` + "\xe9" + `</JobName><Description>d</Description><JobProject>lab</JobProject></JobIdentification>
<Application><p:POSIXApplication>
  <p:Executable> tr </p:Executable><p:Argument>a b</p:Argument><p:Argument>$&amp;'</p:Argument>
  <p:Input>in/it's</p:Input><p:Output>100%j</p:Output>
  <p:Environment name="T" filesystemName="TMP">x</p:Environment>
  <p:WallTimeLimit>90</p:WallTimeLimit><p:StackSizeLimit>1</p:StackSizeLimit>
</p:POSIXApplication></Application>
<Resources>
  <FileSystem name="TMP"><MountPoint>/scratch</MountPoint></FileSystem>
  <CandidateHosts><HostName>h</HostName></CandidateHosts>
  <IndividualCPUCount><Exact>4.0</Exact></IndividualCPUCount>
  <IndividualPhysicalMemory><LowerBoundedRange>2.097152E6</LowerBoundedRange></IndividualPhysicalMemory>
  <TotalCPUCount><Range><LowerBound exclusiveBound="true">4</LowerBound><UpperBound>16</UpperBound></Range></TotalCPUCount>
</Resources>
<DataStaging><FileName>in/it's</FileName><CreationFlag>overwrite</CreationFlag><Source><URI>file:///data/a%20b</URI></Source></DataStaging>
<DataStaging><FileName>out[1]</FileName><Target><URI>gsiftp://far/out</URI></Target></DataStaging>
</JobDescription></JobDefinition>`

func jsdlSource(text string) job.Source {
	s := source(text)
	s.ScriptPath = "flow/j.jsdl"
	return s
}

func TestJSDL(t *testing.T) {
	d := read(t, jsdlSource(fullJSDL))
	step := d.Spec.Steps[0]
	wantEqual(t, d.Spec, job.Spec{Name: "café", Steps: []job.Step{{
		Command: step.Command, Need: job.Resources{CPUs: 8, MemMB: 4}, Time: 90, Batch: job.Batch{Nodes: 2, Own: true, Account: job.BySite{"": "lab"}},
		Fetch: []string{`out\[1\]`}, Env: []string{"T=/scratch/x"}, Stdout: "100%%j",
	}}})
	wantEqual(t, d.Steps[0].Send, []job.Path{{Name: "/data/a b", Dir: "/home/flow", Where: "flow/j.jsdl:18: URI"}})
	wantEqual(t, d.Ignored, []string{
		`flow/j.jsdl:19: URI: "out[1]" comes back to the job's folder, or to --into`,
		"flow/j.jsdl:9: StackSizeLimit: it has no effect in Souk", "flow/j.jsdl:13: CandidateHosts: it has no effect in Souk",
	})

	cmd := exec.Command(step.Command[0], step.Command[1:]...)
	cmd.Dir = t.TempDir()
	expect.Must(t, os.WriteFile(cmd.Dir+"/a b", []byte("a b!"), 0o600))
	output, err := cmd.CombinedOutput()
	expect.Must(t, err)
	wantEqual(t, string(output), "$&'!")
}

func TestHPCProfile(t *testing.T) {
	s := jsdlSource(`<JobDefinition><JobDescription><Application>
<HPCProfileApplication xmlns="http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa"><Executable>/bin/ls</Executable><WorkingDirectory>/d</WorkingDirectory>
</HPCProfileApplication></Application><Resources><TotalCPUCount><Exact>2</Exact></TotalCPUCount></Resources></JobDescription></JobDefinition>`)
	s.Flags = []job.Setting{{Name: "cpus", Value: "3"}}
	wantEqual(t, read(t, s).Spec, job.Spec{Name: "j", Steps: []job.Step{{Command: []string{"/bin/ls"}, Need: job.Resources{CPUs: 3}, Chdir: "/d"}}})
}

func TestJSDLRefusals(t *testing.T) {
	for _, c := range [][3]string{
		{"file:///data", "https://far/data", "j.jsdl:18: URI: \"https://far/data/a%20b\" is not the address of a local file"},
		{"<FileName>out", "<FileName>../out", "j.jsdl:19: FileName: \"../out[1]\" is not a path inside"},
		{"4.0", "NaN", `j.jsdl:14: Exact: "NaN" is not an amount`},
		{" tr ", "", "j.jsdl:5: POSIXApplication: there is nothing to run"},
		{"</Resources>", "", "j.jsdl:20: this is not well-formed XML"},
		{"&amp;", "&own;", "j.jsdl:6: this is not well-formed XML"},
		{"JobDefinition", "html", "j.jsdl:2: html: this is not JSDL"},
	} {
		wantRefusal(t, jsdlSource(strings.ReplaceAll(fullJSDL, c[0], c[1])), c[2])
	}
}
