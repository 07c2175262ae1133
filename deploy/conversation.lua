-- Names the conversation that a request belongs to, from its body, in three variables for haproxy.cfg:
--
--   txn.opening   a hash of the turns before the first reply, which every turn of a conversation repeats
--   txn.thread    a hash of those and the first reply, if there is one; it tells apart those that open alike
--   txn.response  the stored response that the request follows, reads or deletes
--
-- HAProxy's own json_query fails on escapes such as \u4e2d. The reader here also takes a body that is cut short.

-- Well within a buffer, so that a name does not depend on just where the buffer ends.
local MOST_OPENING_BYTES = 65536
-- Of a plain prompt, which grows at its end, and of an image or a call.
local SAMPLE_BYTES = 2048

local function after_string(json, at)
  repeat
    at = json:find('"', at + 1, true)
    if not at then return #json + 1 end
    local before = at - 1
    while json:sub(before, before) == "\\" do before = before - 1 end
  until (at - before) % 2 == 1
  return at + 1
end

local function after_value(json, at)
  if not json:find('^["[{]', at) then return json:find("[%s,%]}]", at + 1) or #json + 1 end
  local depth = 0
  repeat
    at = json:find('["[%]{}]', at)
    if not at then return #json + 1 end
    local mark = json:sub(at, at)
    if mark ~= '"' then depth = depth + ((mark == "[" or mark == "{") and 1 or -1) end
    at = mark == '"' and after_string(json, at) or at + 1
  until depth == 0
  return at
end

-- Iterates over the JSON texts within a list, or over an object's keys and values in turn.
local function children(json)
  local at = 2
  return function()
    local start = json:find("[^%s,:%]}]", at)
    if not start then return nil end
    at = after_value(json, start)
    return json:sub(start, at - 1)
  end
end

local function fields_of(json)
  local fields, next_child = {}, children(json:match("^{") and json or "")
  for key in next_child do fields[key:sub(2, -2)] = next_child() end
  return fields
end

-- From one turn to the next, clients move cache markers and switch between a string and a list of one text.
local function gist_of(turn, content)
  if not content or content == "null" then return turn:sub(1, SAMPLE_BYTES) end
  if not content:match("^%[") then return content end
  local parts = {}
  for part in children(content) do parts[#parts + 1] = fields_of(part).text or part:sub(1, SAMPLE_BYTES) end
  return table.concat(parts)
end

local INSTRUCTS = { ['"system"'] = true, ['"developer"'] = true }

-- Returns the opening and the first reply. In Responses, a reply may start with reasoning or a call.
local function split(turns)
  local opening, user_spoke = {}, false
  for turn in children(turns) do
    local fields = fields_of(turn)
    local is_user = fields.role == '"user"'
    if is_user or not user_spoke then
      opening[#opening + 1] = gist_of(turn, fields.content)
      user_spoke = is_user
    elseif not INSTRUCTS[fields.role] then
      return table.concat(opening), gist_of(turn, fields.content)
    end
  end
  return table.concat(opening)
end

core.register_action("name_conversation", { "http-req" }, function(txn)
  local function set_hash(name, text)
    if text then txn:set_var(name, txn.c:xxh64(text:sub(1, MOST_OPENING_BYTES))) end
  end
  local body = txn.sf:req_body()
  local request = fields_of(body:sub(body:find("{", 1, true) or 1))

  local response = (request.previous_response_id or txn.sf:path()):match("resp_(%x+)")
  if response then return txn:set_var("txn.response", response) end

  local turns = request.messages or request.input or ""
  if turns:match("^%[") then
    local opening, reply = split(turns)
    set_hash("txn.opening", opening)
    set_hash("txn.thread", reply and reply:sub(1, SAMPLE_BYTES) .. opening)
  else
    set_hash("txn.opening", request.input or request.prompt and request.prompt:sub(1, SAMPLE_BYTES))
  end
end)
