"""The words around a mention of an option, which show whether it is chosen. They are matched against `plain` text."""

import regex

BOX = "\N{BALLOT BOX}"  # stands for \boxed{ and <answer>


def _before(pattern: str) -> regex.Pattern[str]:
    """Its `match` looks back from the end position."""
    return regex.compile(pattern, regex.IGNORECASE | regex.VERBOSE | regex.REVERSE)


def _after(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.IGNORECASE | regex.VERBOSE)


OPTION = r"option|choice|letter|alternativ[ea]|opci[oó]n|op[cç][aã]o|opzione|lettre|letra|вариант|选项|選項|選択肢"
_ANSWER = r"""
    answer|ans|r[eé]ponse|respuesta|resposta|risposta|antwort|l[oö]sung|antwoord|svar(?:et)?|odpowied[zź]|cevap
    |jawaban(?:nya)?|đáp\ án|jibu|ответ|відповідь|απάντηση|الإجابة|الجواب|התשובה|उत्तर|উত্তর"""
_UNSPACED_ANSWER = r"答案|答え?|回答|解答|正解|正确选项|正確選項|选择?|選擇?|정답|답변?|คำตอบ"
_RIGHT = r"""
    correct[aeo]?|right|best|final[e]?|corret[ta]+|giusta|richtige?|benar|đúng|الصحيحة
    |most\ (?:likely|appropriate|accurate|suitable|plausible|reasonable|fitting)"""
_IS = r"""
    is|are|was|'s|(?:would|should|must|will|has\ to|seems\ to|appears\ to)\ be|remains
    |est|es|é|è|ist|lautet|är|er|to|adalah|là|ni|είναι|هي|هو|היא|है"""
_FILLER = r"""
    therefore|thus|then|hence|here|clearly|definitely|obviously|actually|indeed|still|simply|probably|(?:most\ )?likely
    |i\ think|i\ believe|of\ course|donc|also|la|el|die|the"""
_LEAD = rf"(?:[\s,:=>→✓✔✅\-{BOX}]|\b(?:{_FILLER}|{OPTION})\b|选项|選項){{0,20}}"
_SEEMS = r"(?:is|are|was|'s|seems|looks|appears|(?:would|must|should|seems\ to|appears\ to)\ be|est|es|ist|é|è)"
_OTHERS = r"\b(?:some|many|people|students)\ (?:(?!(?:i|we)\b)\w+\ )?"
_OTHERS_THINK = rf"{_OTHERS}(?:say|think|believe|assume)"
_OTHERS_CHOOSE = rf"{_OTHERS}(?:choose|pick)"
_OTHERS_BEGIN = r"(?:[.!?]\ |\n)(?:some(?!\ (?:more|further)\b)|many|people|students)"

DECLARES = _before(rf"""
    (?: (?<![^\W_]) (?:{_ANSWER}) (?:\ (?:{_RIGHT}|{OPTION}|here|(?:to|for)\ th\w+(?:\ \w+){{1,2}}|yang\ benar))?
        (?: [\s,]{{0,3}} (?:(?:{_FILLER})[\s,]{{1,3}})? (?:\b(?:{_IS})\b|[:=\-→>\n]) | (?P<as_a_name>\ ) )
      | (?: \b(?:{_RIGHT}|my|selected|chosen)[\ _](?:{OPTION}|one|response|statement|pick|guess|selection)
          | \b(?:{OPTION})\ (?:{_RIGHT}) )
        (?:\ here)? \ ? (?:\b(?:{_IS})\b|:)
      | (?:^|[\n,])\ *(?:{OPTION}|solution|conclusion|verdict|prediction|selection|correct|final)\ ?:
      | \b(?:i|we)(?:'ll|'d|'m|\ (?:will|would|am|must|have\ to|{_FILLER})){{0,2}}
        \ (?:choose|chose|pick|select|say|go(?:ing)?\ (?:with|for)|opt\ for|vote\ for|settle\ on|stick\ with)
      | \b(?:change|switch|revis|updat)\w*\ (?:my\ answer\ |it\ )?to | \bi\ meant? | \bmake\ that
      | (?:^|\n|[.,]\ )(?:choose|select|pick)
      | (?:{_UNSPACED_ANSWER}) \ ? (?:应该|應該|应当|应|就)? (?:[是为為は은는]|คือ)?
      | {BOX}
    ) {_LEAD}""")
PUTS_FORWARD = _before(r"""
    ^[#\ ]*
    | \b(?: (?<!\band\ )(?:so|therefore|thus) | final | correct
          | (?:i|we)(?:'ll|'d|\ will|\ would)?(?:\ (?:choose|pick|select|go\ with))? ),?\ """)
MAY_PUT_FORWARD = _before(r"(?:\n|[.!?]\ )[#\ ]*")
DISMISSES_OTHERS = _after(r"""
    \b(?:others?|rest|remaining)\b [^.!?\n]{0,30} (?:\b(?:wrong|incorrect|not)|n't)\b
    | \b(?:rule\ out|eliminate|reject)\ the\ (?:others?|rest|remaining)\b""")
CONCLUDES = _before(rf"""
    (?: \b(?:so|therefore|thus|hence|donc|daher|entonces)\b | 所以|因此|故 | \bi\ (?:think|believe|guess)
      | \b(?:it|that)(?:'s|\ (?:{_IS}))\b | \b(?:leav(?:es|ing)(?:\ us\ with)?
        |match(?:es|ing)|correspond\w+\ to|which\ is)
      | \b(?:actually|wait|no|sorry|correction|rather|but|definitely|clearly|probably)\b | → | [-=]>
    ) {_LEAD}""")
APPROVES = _before(rf"(?:\b(?:best|correct|most\ appropriate)(?:\ \w+){{1,2}}(?:\ is|:)|^[✓✔✅]){_LEAD}")
EQUATES = _before(rf"(?:\b(?:{_IS})\b|[=:,是为為は]){_LEAD}")
NEGATES = _before(rf"""
    (?: (?:\b(?:not|never|cannot|neither|nor|nicht|pas|no\ es|não\ é|non\ è|не)|n't)
        (?:\ (?:be|think|believe|choose|pick|select|say|it's|it|is|the|answer|correct|go|with)){{0,5}}
      | \b(?:rather\ than|instead\ of|anything\ but|unlike|except|eliminat\w+|exclud\w+|reject\w*|rul\w+\ out)
      | \b(?:wrong|incorrect|tempting)\ (?:answer|{OPTION})s?(?:\ (?:{_IS}))? | 不是|不选|不選|排除|而非
    ) (?:[ :{BOX}]|\b(?:{_FILLER}|{OPTION})s?\b){{0,10}}""")
STARTS_SENTENCE = _before(rf"(?:^|\n|[.!?]\ |[。！？])(?:[ \t#>•\-]|\b(?:{OPTION}|the)\b|选项){{0,12}}")
STARTS_LINE = _before(rf"(?:^|\n)(?:[ \t#>•\-]|\d\.\ |\b(?:{OPTION})\b|选项){{0,12}}")
CONTRASTS = _before(rf"\b(?:but|however|yet){_LEAD}")
SUPPOSES = _before(rf"""
    (?: \b(?:if|whether|unless|suppose|assume|might|doubt|tempt\w+|not\ sure|unsure|don't\ know|e\.g\.)
      | \b(?:maybe|perhaps)\ the\ answer | {_OTHERS_THINK} | {_OTHERS_CHOOSE}(?=\ (?:the\ )?answer\b)
      | \b(?:popular|common|(?:second|next).best|alternative|previous|naive)\ (?:answer|choice|mistake|error)
      | \b(?:at\ first|initially|you\ (?:said|suggested)) | \b(?:example|format|form|alternatively)[,:] | 如果|假设|假如
    ) (?![^\W\p{{Han}}]) (?:(?![.!?]\s|\b(?:but|so|therefore|thus|hence)\b)[^\n。;,])*""")
HAS_A_CONDITION = _before(r"(?:\b(?:if|unless|suppose)\b|如果)(?:(?![.!?]\s|\b(?:but|so|therefore)\b)[^\n。;])*")
IS_CONDITIONAL = _after(r"(?:\ answer|\ choice|\ option)?,?\ (?:(?:but\ )?only\ (?:if|when|in|for)|if(?!\ i\b))\b")
# A sentence that has only these words before an option is about the question, and not about some other case.
IS_OUTRIGHT = _after(rf"""
    (?: \P{{Latin}}
      | \b(?:{_FILLER}|{_IS}|{_RIGHT}|{_ANSWER}|{OPTION}|so|but|however|wait|no|oh|hmm+|sorry|oops|correction
          |it|that|s|i|d|ll|my|will|meant?|choose|pick|go\ with|overall|in\ conclusion
          |on\ (?:second\ thought|reflection))\b )*+""")
INFERS = _after(r"\b(?:so|therefore|thus|hence|donc|daher|entonces)\b|所以|因此")
RETHINKS = _after(r"""
    \b(?:(?<!(?<!but)(?<=\w)\ )actually|wait|sorry|oops|hmm+|correction|(?:my|made\ an?)\ (?:mistake|error)
        |i\ was\ wrong|reconsider\w*|on\ (?:second\ thought|reflection)|scratch\ that|re-?check\w*|no(?=[,.!]))\b
    | 不对|等等|更正""")
RETRACTS = _after(rf"""
    \b(?: that(?:'s|\ is|\ was)\ (?:wrong|incorrect|not\ (?:right|correct))
          (?<!(?:{_OTHERS_THINK}|{_OTHERS_CHOOSE}|{_OTHERS_BEGIN})\b[^.!?\n]{{0,100}})  # of others' views
        | i\ was\ wrong | scratch\ that )\b""")

IS_REJECTED = _after(rf"""
    [ ,:\-(]{{0,4}} (?:(?:which|this|that)\ )?
    (?: {_SEEMS}\ (?:(?:{_FILLER}|both|all)\ )?
        (?:wrong|incorrect|false|out|ruled\ out|eliminated|a\ distractor|falsch)\b
      | (?:{_SEEMS}\ not|isn't|aren't)\ (?:{_RIGHT}|it|true|the\ (?:answer|{_RIGHT}))\b
      | can(?:not|'t)\ be\ (?:{_RIGHT}|it|the\ answer)\b | can\ be\ (?:ruled\ out|eliminated)
      | (?:wrong|incorrect)(?=\ ?(?:[\n.,;:)]|$)) | [✗✘❌] | 是?错误|不正确|不对 )""")
IS_APPROVED = _after(rf"""
    [ ,.:\-(]{{0,4}} (?:(?:which|this|that)\ )?
    (?: {_SEEMS}\ (?:(?:{_FILLER}|my|our|a)\ ){{0,3}}
        (?:{_RIGHT}|(?<=the\ )(?:only|one)|answer|choice|respuesta|r[eé]ponse|bonne)\b
      | (?:fits|matches|works|is)\ (?:best|better)\b | makes\ (?:more|the\ most)\ sense
      | best\ \w+s\b | correct(?=\ ?(?:[\n.,;:)!]|$)) | [✓✔✅]
      | (?:选项)?是?正确 | が正解 | [이가]\ 정답 )""")
ENDS_CLAUSE = _after(r"[ \t]*(?:$|[\n.,;:!。(\-]|(?:because|since|as|instead)\b|です|입니다|है)")
# Between two commas it is an aside, as in "Answer A, because it ignores friction, fails."
GIVES_A_REASON = _after(r"""
    (?: , (?! (?:(?![.!?]\s)[^\n]){0,200} , (?!\ (?:so|and|which|while|whereas|but)\b) ) )? \ (?:because|since)\b""")
ENDS_SENTENCE = _after(r"[ \t]*(?:$|[\n!。]|\.(?!\S)|です|입니다)")
DISCUSSES = _after(
    r"\ (?:is|was|says|states|claims|suggests|means|describes|has|would|could|might|may|can|does|seems)\b"
)
GIVES_UP = _after(r"""
    \b(?: not\ sure | unsure | (?:don't|do\ not)\ know
        | (?:can(?:not|'t)|won't|(?:not\ |un)able\ to)\ (?:tell|say|decide|determine|answer|help|provide|give) )\b""")
DENIES = _after(r"\b(?:not|never|cannot|nicht|pas)\b|n't\b|不")
ASKS = _after(r"[ \t]*\?")
JOINS = _after(rf"""
    (?: [ \t,/&(){BOX}] | (?P<either>\b(?:or|ou|oder|o|или)\b|或者?|还是|または|/) | 、|和
      | \([^()\n]{{1,40}}\)(?=\ or\b)
      | \b(?:and|et|und|y|maybe|perhaps|possibly|else|{OPTION})\b ){{1,12}}""")
NO_OPTION = _after(r"""
    \banswer(?:\ is|:)\ (?:none|neither)\b
    | \bnone\ of\ the\ (?!other|remaining|incorrect|wrong)(?:\w+\ )?(?:options|choices)\ (?:is|are|match)""")
GIVES_A_VALUE = _after(rf"{BOX}\s*\S|\banswer(?:\ is|:)[\s:]*[\-\d\\√]")
NEXT_QUESTION = regex.compile(r"\n(?:Q|Question) ?\d*:")

# A, I and a few short texts are also ordinary words. They name an option only if none but these words follows.
CONTINUES = _after(r"""
    [ \t]+ (?! (?:is|isn't|seems|looks|appears|fits|matches|and|or|nor|because|since|as|but|with|for
        |ist|est|es|oder|ou|o|(?:would|must|should|cannot|can't)\ be|best\ \w+s|porque|weil|car)\b ) [\p{Latin}\d]""")
ORDINARY_WORDS = frozenset(("a", "an", "the", "i", "no", "none", "all", "both", "neither", "one", "it", "so"))
