"""What an intent wants done, and what a capability does, as far as their verbs tell.

The lists hold only verbs that mean the same in any API. A verb of one trade is known for a change by its place in the
sentence, and finds its capability as a word.
"""

import re
from collections.abc import Container
from dataclasses import dataclass
from enum import IntFlag

from agent_reach.catalog.model import Capability
from agent_reach.common.signatures import first_sentence
from agent_reach.core.search.text import HAS_UNSPACED, spell_out, without_values


class Effect(IntFlag):
    UNKNOWN = 0
    READ = 1
    CREATE = 2
    UPDATE = 4
    DELETE = 8
    OTHER = 16  # a change of another kind
    CHANGE = CREATE | UPDATE | DELETE | OTHER


_VERBS = {
    Effect.READ: """
        browse check compare count describe display download enumerate explain fetch find get inspect know learn list
        locate look lookup obtain preview query read retrieve return search see show understand view watch
        查 看 获取 列出 列表 搜索 显示 读取 详情 下载 统计 找 了解
        """,
    Effect.CREATE: """
        add append attach create insert invite post publish register schedule send submit upload
        创建 新建 新增 添加 增加 加一 加个 上传 注册 提交 发送 发布 发一 发个 申请
        """,
    Effect.UPDATE: """
        adjust alter amend assign change configure correct deactivate decrease disable edit enable extend fix increase
        mark modify move patch pause rename reopen replace reset resume set suspend switch toggle turn update
        修改 更新 编辑 更改 调整 设置 重置 启用 禁用 改 更换
        """,
    Effect.DELETE: """
        cancel clear delete destroy detach discard drop erase purge remove revoke terminate wipe withdraw
        删 移除 取消 清空 清除 撤销
        """,
    Effect.CREATE | Effect.UPDATE: "give grant make put save store upsert write 保存",
    Effect.UPDATE | Effect.DELETE: "archive close end stop 关闭",
    Effect.CREATE | Effect.OTHER: "begin launch run start trigger",
    Effect.CHANGE: """
        accept activate apply approve buy decline deny deploy install notify pay reboot reject restart restore sell
        """,
    # These ask for an answer, which a query may work out or an action may produce.
    Effect.UNKNOWN: """
        access analyse analyze ask assess audit be calculate choose classify collect compute confirm consult convert
        define detect determine discover estimate evaluate examine explore export extract figure filter forecast
        gather generate go grab hear identify investigate listen load measure monitor open pick predict print produce
        provide pull quote rank recommend report request research review scan seek select sort study suggest sum
        summarise summarize tell test trace track translate use validate verify visit work
        """,
}
_EFFECTS = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
COMMON_VERBS = "add change check create delete find get list make read remove search send set show update 查询 获取"
PLAIN_CHANGES = frozenset({"add", "change", "create", "delete", "edit", "make", "remove", "set", "update"})
_LOOSE = frozenset({"give", "run", "start", "begin", "launch", "trigger"})  # one runs a search as well as a job
_ASKING = frozenset({"tell", "give", "define", "summarise", "summarize"})
_PARTICLES = frozenset({"up", "down", "on", "off", "out", "back", "new"})
_AFTER_AN_OBJECT = frozenset("about and as at by called for from in into named of on that to with".split())  # noqa: SIM905
_UNSPACED_VERB = re.compile("|".join(verb for verb in _EFFECTS if not verb.isascii()))
_LONGEST_UNSPACED = 30  # characters, beyond which the first verb is seldom the request

_COURTESY = re.compile(
    r"(?:(?:hi|hello|hey|ok|now|just|please|kindly|also|then|let's|help me|go ahead and|(?:can|could|would|will) you"
    r"|(?:i|we)(?: would|'d)? (?:want|need|like|have)(?: you)? to)\b[ ,!]*)*"
)
_HOW_TO = re.compile(r"(?:how (?:do|can|should) (?:i|we|you)|how to|(?:can|may|should|must) (?:i|we)) ")
_QUESTION = re.compile(
    r"(?:who[ms]?e?|what|which|when|where|why|how|am|any|do (?:i|we|you|they)|don't|can|will|won't|shall|may|might|must"
    r"|(?:is|are|was|were|did|does|has|have|had|could|would|should)(?:n't)?)\b"
    r"|.*(?:哪|多少|多久|几|什么|怎么|怎样|如何|是否|谁)"
)
_FACTS = (
    r"(?:list|report|summary|overview|breakdown|search|query|lookup|check|estimate|info|information|status|data"
    r"|policy|policies|rules|history)\b"
)
_PHRASES = {
    re.compile(r"(?:show|find|list) (?:me|us)\b"): Effect.READ,
    # "Send me", "update me" and "make a list" may all ask for facts.
    re.compile(rf"\w+ (?:me|us)\b|(?:create|make|write|build|do) an? (?:\w+ )?{_FACTS}"): Effect.UNKNOWN,
    re.compile(r"get rid\b|take\b.* (?:off|out|away|down)\b|un(?!der|i|read)[a-z]{3,}(?<!ed|id|le|wn) "): Effect.DELETE,
    re.compile(r"set up\b|(?:open|make) (?:an?|another)\b|(?!get|find)\w+ an? new\b"): Effect.CREATE,
}
# A first word is a verb if an object follows it, unless it is a pronoun or a preposition, or has a noun's ending.
_MAYBE_A_VERB = (
    rf"(?!(?:i|we|you|it|as|at|by|in|on|of|to|for|from|with|all|about|after|before|given|if|since|last|next|and|but"
    rf"|\w{{3,}}(?:ing|ed|[^p]ly|tion)|\w+[^s]s)\b|{_FACTS})[a-z-]+ "
)
_COMMAND = re.compile(
    _MAYBE_A_VERB + r"(?:an?|the|(?:this|that)(?! (?:week|month|quarter|year))|these|those|my|our|his|her|their|its"
    r"|it|him|them|all|every\w*|some\w*|up|out|off|back)\b"
)
_MAYBE_A_COMMAND = re.compile(_MAYBE_A_VERB + rf"(?!\d|{_FACTS})")
_LIKELY_COMMAND = re.compile(_MAYBE_A_VERB + r"""(?:(?:on|to|from|and)\b|["#$@]|\S*[/_])""")

# A second sentence, or a first that runs on, may hold the real request.
_ALSO_ASKS = re.compile(r"[.?!] \w|^(?:\S+\s+){16}")

_ALSO_DOES = re.compile(r" (?:and|or) (\w+)")
_BY_METHOD = {"PUT": Effect.CREATE | Effect.UPDATE, "PATCH": Effect.UPDATE}


@dataclass(frozen=True, slots=True)
class Wanted:
    effect: Effect
    verb: str = ""  # the intent's own, if it surely asks for a change
    may_ask: bool = False  # whether it may be a question, which a passage of text could answer
    subject: str = ""  # of a command: its verb, unless that is a common one, and its direct object
    is_terse: bool = False  # it is no more than one of `COMMON_VERBS` and an object


def wanted_by(intent: str, verbs_of_actions: Container[str] = ()) -> Wanted:
    """`intent` is normalised. `verbs_of_actions` are those with which a catalog's own actions begin."""
    request = _COURTESY.sub("", intent.lower(), count=1)
    is_announced = intent[: len(intent) - len(request)].endswith(("you to ", "you ", "please "))
    if how_to := _HOW_TO.match(request):
        return Wanted(_commanded(request[how_to.end() :], True, ()).effect, may_ask=True)
    is_long_unspaced = len(request) > _LONGEST_UNSPACED and HAS_UNSPACED.search(request[:_LONGEST_UNSPACED])
    if _QUESTION.match(request):
        return Wanted(Effect.UNKNOWN if is_long_unspaced else Effect.READ, may_ask=True)
    return Wanted(Effect.UNKNOWN) if is_long_unspaced else _commanded(request, is_announced, verbs_of_actions)


def _commanded(request: str, is_announced: bool, verbs_of_actions: Container[str]) -> Wanted:
    """`is_announced` says that a verb must come next, as after "can you"."""
    verb = request.partition(" ")[0]
    is_terse = verb in COMMON_VERBS.split() and request.count(" ") <= 2
    effect = next((effect for phrase, effect in _PHRASES.items() if phrase.match(request)), _EFFECTS.get(verb))
    if effect is None and (unspaced := _UNSPACED_VERB.search(request)):
        verb, effect = unspaced[0], _EFFECTS[unspaced[0]]
    if effect is None and (_COMMAND.match(request) or (is_announced and _MAYBE_A_COMMAND.match(request))):
        effect = Effect.CHANGE
    if effect is None:
        is_likely = _LIKELY_COMMAND.match(request) or (verb in verbs_of_actions and _MAYBE_A_COMMAND.match(request))
        return Wanted(Effect.CHANGE if is_likely else Effect.UNKNOWN, "", True, _subject(request) if is_likely else "")
    if effect & Effect.CHANGE:
        is_sure = verb not in _LOOSE and not request.endswith("吗") and not _ALSO_ASKS.search(without_values(request))
        return Wanted(effect, verb if is_sure else "", subject=_subject(request), is_terse=is_terse)
    return Wanted(
        effect,
        may_ask=effect is Effect.READ or verb in _ASKING,
        subject=_subject(request),
        is_terse=is_terse,
    )


def _subject(command: str) -> str:
    words = without_values(command).split()[:7]
    end = next((at for at, word in enumerate(words) if at > 1 and word in _AFTER_AN_OBJECT), len(words))
    return " ".join(word for word in words[:end] if not _EFFECTS.get(word) and word not in _PARTICLES)


def said_of(name: str, capability: Capability) -> Effect:
    """What the verbs in a capability's name, and at the start of its description, say that it does."""
    method = str(capability.request.get("method", "")).lower()
    opening, *words = (
        word.lower() for word in [capability.description.strip()[:20].partition(" ")[0], *words_of(name)]
    )
    named = next(
        (_EFFECTS[word] for word in words if word != method.replace("get", "") and _EFFECTS.get(word)), Effect.UNKNOWN
    )
    if unspaced := _UNSPACED_VERB.search(first_sentence(capability.description[:12])):
        opening = unspaced[0]
    described = _EFFECTS.get(opening) or _EFFECTS.get(opening.removesuffix("s"), Effect.UNKNOWN)
    return named if opening == method else described | named


def done_by(name: str, capability: Capability) -> Effect:
    if not capability.is_action:
        return Effect.READ
    method = str(capability.request.get("method", "")).upper()
    if method == "DELETE":
        return Effect.DELETE
    if (said := said_of(name, capability)) & Effect.CHANGE:
        return said & Effect.CHANGE
    # An MCP tool or an RPC that does not declare that it only reads is imported as an action.
    if said and method not in _BY_METHOD:
        also = _ALSO_DOES.search(" ".join([*words_of(name), capability.description[:80].lower()]))
        return Effect.READ | (_EFFECTS.get(also[1].removesuffix("s"), Effect.UNKNOWN) if also else Effect.UNKNOWN)
    is_on_one = str(capability.request.get("path", "")).endswith("}")
    return _BY_METHOD.get(method) or (Effect.UPDATE if is_on_one else Effect.OTHER)


def words_of(name: str) -> list[str]:
    return spell_out(name).lower().split()
