package fault

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

// StatusOverloaded is Anthropic's.
const StatusOverloaded = 529

const (
	statusNoCapacity = 498 // Groq

	// Wording is looked for at the start of a message: further on, providers quote the request.
	wordingBytes = 4 << 10
)

type rule struct {
	code    llm.Code
	pattern *regexp.Regexp
}

func anyOf(code llm.Code, patterns ...string) rule {
	return rule{code, regexp.MustCompile(strings.Join(patterns, "|"))}
}

// specificCodes match a provider's codes, in lower case and without separators,
// that leave no doubt. An earlier rule wins: OpenAI has sent insufficient_quota
// beside a rate-limit type, and Google lists every quota that a request broke.
var specificCodes = []rule{
	anyOf(llm.CodeContextWindow, `context(length|window)exceeded`, `exceedcontextsize`, `toomanyprompttokens`, `prompttoolong`, `maxprompttokens`),
	anyOf(llm.CodeQuota, `insufficient(user)?(quota|balance|credit|funds)`, `^billing`, `paymentrequired`, `arrearage`,
		`creditbalance`, `(usage|spend)limit(reached|exceeded)`, `exceededcurrentquota`, `budgetexceeded`, `perday`),
	anyOf(llm.CodeRateLimit, `ratelimit`, `toomanyrequests`, `^throttl`, `perminute`, `^slowdown$`),
	anyOf(llm.CodeAuth, `invalidapikey`, `apikey(invalid|expired)`, `^authentication`, `^unauthenticated$`, `accountdeactivated`),
	anyOf(llm.CodeContentFilter, `contentfilter`, `contentpolicy`, `responsibleaipolicy`, `moderationblocked`, `datainspectionfailed`, `^(cyber|bio)policy$`),
	anyOf(llm.CodeServer, `overloaded`),
	anyOf(llm.CodeInvalidRequest, `^modelnotfound$`, `^toolusefailed$`, `^unsupported(value|parameter)$`, `^unknownparameter$`, `^requesttoolarge$`),
}

// wording matches a message in lower case. A throttle often speaks of quota and
// of tokens, so its own signs come first.
var wording = []rule{
	anyOf(llm.CodeRateLimit, `\bper[ -]?(min|second)`, `\b[tr]pm\b`, `too many tokens, please wait`),
	anyOf(llm.CodeContextWindow, `(maximum|max|model'?s?) (context|prompt) (length|window|size)`, `context[ _](length|window|size|limit)[ _](has been |is |was )?exceeded`,
		`exceed\w* (the |this )?(\w+'?s? ){0,2}context`, `(prompt|input|messages|conversation) (is |are |was )?too long`, `too (large|long) for (the |this )?model`,
		`(input|prompt) token count.* exceeds`, `reduce the length of the (messages|prompt|input)`, `longer than the (maximum )?model`,
		`exceeded model token limit`, `prompt exceeds max`, `too many (input )?tokens:`,
		`range of input length`, `greater than the context length`, "`?inputs`? tokens \\+ `?max_new_tokens",
		"`?inputs`? must have less than \\d+ tokens",                           // TGI
		`input length \(\d+ tokens\) exceeds`,                                  // SGLang
		`loaded with (a )?context length of only`, `reached context length of`, // LM Studio
		`prompt too long`,               // Ollama
		`input is too large to process`, // llama.cpp
		`exceeds? (the )?max_model_len`, // vLLM
	),
	anyOf(llm.CodeQuota, `insufficient[ _](account )?(quota|balance|credit|funds)`, `exceeded your (current|monthly) (\w+ )?quota`, `credit balance is too low`,
		`(out of|more|available|purchase|add) credits`, `credits are depleted`, `(spending|spend|billing hard) (limit|cap)`, `reached your (\w+ ){0,3}usage limit`,
		`(daily|monthly) (\w+ )?(quota|limit)`, `per[ -]day`, `key limit exceeded`),
	anyOf(llm.CodeRateLimit, `rate[ -]?limit`, `too many requests`),
	anyOf(llm.CodeAuth, `(invalid|incorrect|missing|expired|wrong) (x-)?api[ _-]?key`, `api[ _-]?key (is )?(not valid|invalid|expired|missing)`, `authentication fail`),
	anyOf(llm.CodeContentFilter, `content (management |filtering )?polic`, `content filter`, `(was|been) flagged`, `content exists risk`, `safety system`),
	anyOf(llm.CodeServer, `overloaded`),
}

// broadCodes say no more than a status would, and stand in for one inside a stream.
var broadCodes = []rule{
	anyOf(llm.CodeRateLimit, `^resourceexhausted$`),
	anyOf(llm.CodeAuth, `^permission`, `^unauthorized$`, `^forbidden$`),
	anyOf(llm.CodeTimeout, `^requesttimeout$`),
	anyOf(llm.CodeInvalidRequest, `^invalid`, `^badrequest`, `^notfound`, `^failedprecondition$`, `^validation`),
}

// classify lets a structured code outrank wording, and wording a bare status.
func classify(codes []string, message string, status int, hasDelay bool) llm.Code {
	if code, ok := match(specificCodes, codes...); ok {
		return code
	}
	if code, ok := match(wording, strings.ToLower(message[:min(len(message), wordingBytes)])); ok {
		// Google words every throttle as a spent quota, and then says when to come back.
		if code == llm.CodeQuota && slices.Contains(codes, "resourceexhausted") && hasDelay {
			return llm.CodeRateLimit
		}
		return code
	}
	if code, ok := match(broadCodes, codes...); ok && status == 0 {
		return code
	}
	return byStatus(status)
}

var (
	noSuchModel = regexp.MustCompile(`model\b[^\n]{0,200}?\b(not found|(does )?not exist|is not available|decommissioned)|(invalid|unknown|unsupported|no such|not a valid) model\b`)
	notForModel = regexp.MustCompile(`(not supported|unsupported) (with|by|for|on) this model|model does not support|does not support tools`)
)

// unsupportedField names what an invalid request asked of this route that another may have, or returns "".
func unsupportedField(codes []string, message, parameter string) string {
	message = strings.ToLower(message[:min(len(message), wordingBytes)])
	switch {
	case slices.Contains(codes, "modelnotfound"), noSuchModel.MatchString(message):
		return "model"
	case slices.Contains(codes, "unsupportedparameter"), slices.Contains(codes, "unsupportedvalue"), notForModel.MatchString(message):
		if fieldName.MatchString(parameter) {
			return parameter
		}
		return "request"
	default:
		return ""
	}
}

// fieldName has no room for a key, which only a failure's message and request id are masked for.
var fieldName = regexp.MustCompile(`^[a-z_.]{1,40}$`)

func match(rules []rule, texts ...string) (llm.Code, bool) {
	for _, r := range rules {
		if slices.ContainsFunc(texts, r.pattern.MatchString) {
			return r.code, true
		}
	}
	return "", false
}

func byStatus(status int) llm.Code {
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusProxyAuthRequired:
		return llm.CodeAuth
	case status == http.StatusPaymentRequired:
		return llm.CodeQuota
	case status == http.StatusRequestTimeout:
		return llm.CodeTimeout
	case status == http.StatusTooManyRequests:
		return llm.CodeRateLimit
	case status == 0, status >= statusNoCapacity:
		return llm.CodeServer
	default:
		return llm.CodeInvalidRequest
	}
}
