# A catalog says which systems there are, what can be done with them, and which agent may do what.
# While `reach dev` runs, saving this file applies it.

connectors:
  notes:
    sql: {url: "sqlite:///notes.db"}            # in the folder where `reach dev` runs

capabilities:
  notes.search:
    kind: query
    connector: notes
    description: Find the notes that contain some text, or list them all.
    input: {type: object, properties: {text: {type: string, default: ""}}}
    request: {statement: "select id, topic, text from notes where instr(lower(text), lower(:text))"}
    rate_limit: 60/min

  notes.add:
    kind: action
    connector: notes
    description: Write down a new note.
    input: {type: object, properties: {topic: {type: string}, text: {type: string}}, required: [topic, text]}
    request: {statement: "insert into notes (topic, text) values (:topic, :text)"}
    guarded: []                                 # a note goes nowhere else, so only a link in it needs approval

  notes.delete:
    kind: action
    connector: notes
    description: Delete a note for good.
    input: {type: object, properties: {id: {type: integer}}, required: [id]}
    request: {statement: "delete from notes where id = :id"}

agents:
  assistant:
    after_untrusted: approve                    # ask a person before an action that a note may have steered
    allow:
      - capability: notes.*                     # a pattern grants queries only, so not notes.delete
      - capability: notes.add
        params: {topic: {enum: [ideas, todo]}}
      - capability: reach.run                   # scripts, which can make only the calls granted here
