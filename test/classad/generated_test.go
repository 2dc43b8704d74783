package classad

import (
	"flag"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/test/clusters"
)

var (
	seed  = flag.Uint64("classad.seed", 1, "seed of the generated expressions")
	count = flag.Int("classad.count", 20_000, "number of generated expressions")
)

// grammar gives the forms of each $symbol, set apart by two spaces or a new line; those of @symbol are leaves. It mixes
// types freely, and steers round the differences that cases.txt lists. A much longer run may still meet one.
var grammar = map[string]string{
	"@whole": `$any  $any  $any  $any  $bool  $bool  $number  $number  $string  $string  $made  absTime("$date")  int(relTime("$written"))`,
	"@any":   `$bool  $number  $string  $list  $record  $time  $duration  $absent`,
	"$any": `$bool  $bool  $number  $number  $string  $string  $list  $time  $duration
		$any $operator $any  $any $operator $any  $any $operator $any $operator $any  ($any)  !$any  -($any)  +$any  ~$any
		$any ? $any : $any  ($any) ?: ($any)  $any ? : $any  ifThenElse($any, $any, $any)  debug($any)
		$list[$small]  $made[$small]  ($any)[$any]  (@any).free  $record.$field  $record["$field"]  eval("$small $operator $small")`,
	"@absent":   `undefined  error  gpus  MY.memory  TARGET.name  disk.bare`,
	"@operator": `+  -  *  /  %  <  <=  >  >=  ==  !=  is  isnt  =?=  =!=  &&  ||  &&  ||  &  |  ^`,
	"@relation": `<  <=  >  >=  ==  !=  is  isnt`,
	"@tame":     `$small  $small  $number  "2.5"  " 7up"  "-1e2"  "x"  ""  true  $absent  $duration  $list`,

	"@bool": `true  false  FALSE`,
	"$bool": `$number $relation $number  $string $relation $string  $time $relation $time  $duration $relation $duration
		$bool && $bool  $bool || $bool  $any && $any || $any  !($bool)  bool($any)  bool("True")  $test($any)
		member($any, $list)  identicalMember($any, $list)  anyCompare("$relation", $list, $any)
		allCompare("$relation", $list, $any)  anyCompare($any, $any, $any)  member($any, $any)
		version$order(@version, @version)  version_in_range(@version, @version, @version)
		stringList$among(@word, @words)  stringList$among(@word, @words, @delimiters)
		stringList$subset(@words, @words)  stringList$subset(@words, @words, @delimiters)
		stringListsIntersect(@words, @words)  stringListsIntersect(@words, @words, @delimiters)
		regexp($pattern, $string)  regexp($pattern, $any, $flags)  regexpMember($pattern, $list)
		stringList_regexpMember($pattern, @words)  stringList_regexpMember($pattern, @words, @delimiters, $flags)`,
	"@test":   `isUndefined  isError  isBoolean  isInteger  isReal  isString  isList  isClassAd  isAbsTime  isRelTime`,
	"@order":  `LT  LE  EQ  GE  GT`,
	"@among":  `Member  IMember`,
	"@subset": `SubsetMatch  ISubsetMatch`,

	"@small":  `0  1  2  3  -1  -2  5`,
	"@number": `$small  $small  0.0  0.5  -2.5  1.5  1e3  100  cpus  LOAD  memory  TARGET.cpus  other.spare  self.cpus  disk.half`,
	"$number": `$number + $number  $number - $number  $number * $number  $number / $number  $number % $number  ($number)
		9223372036854775807 + $number  (($number) $shift $places)  $round(@tame)  $round(@number * @number)  real(@tame)
		real($duration)  int($time)  pow($places, $small)  pow(0.5, @small)  pow(@absent, @tame)
		quantize(@tame, @tame)  quantize(@number, {@number, @number})  size($any)  $summary($list)  $summary($any)
		$summary({$number, $number, $any})  strcmp($any, $any)  stricmp($string, $string)  versioncmp(@version, @version)
		stringListSize(@words)  stringListSize(@words, @delimiters)  stringList$total(@figures)
		get$part($time)  get$part($duration)  get$part($any)  splitTime($time).$piece  splitTime($duration).$piece
		countMatches(hours $relation @number, queues)`,
	"@shift":   `<<  >>  >>>`,
	"@places":  `1  2  7  31  63`,
	"@round":   `int  floor  ceil  ceiling  round`,
	"@summary": `sum  avg  min  max`,
	"@total":   `Sum  Avg  Min  Max`,
	"@figures": `"1,2"  "3, -1 8"  "2.5,1"  ""  "1,x"  "4"  $absent`,

	"@string": `""  "a"  "A"  "abc"  "Abd"  "x y"  "10"  "é"  "a\tb\\"  "b@n@na"  name  arch  who  tags[1]`,
	"$string": `strcat($string, $any)  strcat($any, $any, $any)  string($any)  toUpper($any)  toLower($string)
		substr($string, $small)  substr($string, $small, $small)  substr($any, @tame, @tame)
		join($list)  join("/", $made)  join($string, $list)  join($any, $any)  join($any, $any, $any)  interval(@tame)  interval(@number * 977)
		$replace($pattern, $string, $template)  $replace($pattern, $any, $template, $flags)
		formatTime($time)  formatTime($time, "%$letter %$letter")  formatTime(splitTime($time), "%c")  unparse($name)`,
	"@name":       `formula  name  gpus  cpus  isLong`,
	"@version":    `"1.9"  "1.10"  "1.01"  "1.010"  "1.0"  "1.00"  "1"  "1a"  "10"  "b2"  ""  2  $absent`,
	"@word":       `"a"  "B"  "b c"  ""  1  $absent`,
	"@words":      `"a"  "a,b"  "B, a"  " a;b c"  "a,,b;;c "  ",,c, ,a,"  ""  2  $absent`,
	"@delimiters": `","  ";"  ", "  ";,"  ""  undefined`,
	"@pattern":    `"a"  "^a"  "[a-c]+"  "(a)|(b)"  "(.)(.)$"  "\\d+"  "\\w \\w"  "[^[:alpha:] ]"  "b.*?a"  "x\\b"  $absent`,
	"@flags":      `""  "i"  "x"  "ms"  "g"  "fi"  1  $absent`,
	"@replace":    `regexps  replace  replaceAll`,
	"@template":   `""  "-"  "<\\0>"  "\\1"  "\\2\\1"  "\\x\\"`,

	"@list": `{}  {1, 2, 3}  {"a", "B"}  {1, undefined, 2.5}  {true, false}  tags  sizes  queues.hours`,
	"$list": `{$any}  {$any, $any}  {$number, $number, $number}  {$string, $string}`,
	"@made": `split(@words)  split(@words, @delimiters)  splitUserName($string)  splitSlotName($any)
		evalInEachContext(hours * @number, queues)`,
	"@record": `disk  queues[0]  [a = 1; Free = a + cpus]  []`,
	"$record": `[a = @number; free = a $operator @number]  [cpus = @string; a = parent.cpus; half = MY.cpus]`,
	"@field":  `a  free  HALF  cpus  theirs  name`,

	"@time":     `absTime(0)  absTime(1700000000, -18000)  absTime(1709251199, 0)  absTime(1609624800)  absTime(1356922800, 19800)`,
	"@date":     `2024-02-29T23:59:59Z  2021-01-03  20121231 0830+0530  1999-07-04T12:00:00-07:00  2001-02-03T04  2001/14/35`,
	"$time":     `($time + @duration)  (@duration + $time)  ($time - @duration)  absTime(@number * 30000)  absTime($time)`,
	"@duration": `relTime(0)  relTime(61.5)  relTime(90)  relTime(-183845)  relTime(93600)  relTime(2710)`,
	"$duration": `($duration + $duration)  (@time - @time)  (@duration * @small)  (@duration / 4)  (@small * @duration)
		(-$duration)  relTime(@number)`,
	"@written": `1:30  -2+03:04:05  1d 2h  45m10s  7  1:02:03.5  3h  2D5M`,
	"@part":    `Year  Month  DayOfYear  DayOfMonth  DayOfWeek  Days  Hours  Minutes  Seconds`,
	"@piece":   `Type  Year  Month  Day  Days  Hours  Minutes  Seconds  Offset`,
	"@letter":  `a  A  b  B  c  C  d  D  e  F  G  h  H  I  j  k  l  m  M  p  P  r  R  S  T  u  U  V  w  W  x  X  y  Y  %  q`,
}

var (
	symbol  = regexp.MustCompile(`[$@][a-z]{3,}`)
	between = regexp.MustCompile(`\s{2,}`)
)

type generator struct {
	*rand.Rand
	forms map[string][]string
}

func (g generator) pick(name string) string { return g.forms[name][g.IntN(len(g.forms[name]))] }

func (g generator) expand(form string, depth int) string {
	return symbol.ReplaceAllStringFunc(form, func(s string) string {
		if s[0] == '$' && g.forms[s] != nil && depth > 0 && g.IntN(5) > 0 {
			return g.expand(g.pick(s), depth-1)
		}
		return g.expand(g.pick("@"+s[1:]), 0)
	})
}

func TestGeneratedExpressionsAgree(t *testing.T) {
	clusters.Require(t)
	g := generator{rand.New(rand.NewPCG(*seed, 0)), map[string][]string{}}
	for name, forms := range grammar {
		g.forms[name] = between.Split(forms, -1)
	}
	var sources []string
	for seen := map[string]bool{}; len(sources) < *count; {
		source := g.expand(g.pick("@whole"), 1+g.IntN(4))
		if !seen[source] {
			seen[source], sources = true, append(sources, source)
		}
	}
	kinds := map[classad.Kind]int{}
	for _, v := range compare(t, partiesEnv(), parties, sources) {
		kinds[v.Kind()]++
	}
	t.Logf("%d different expressions, by result: %v", len(sources), kinds)
	if kinds[classad.KindError] > len(sources)/2 {
		t.Error("most of the expressions are errors, which says little")
	}
}
