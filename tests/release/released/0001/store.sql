BEGIN TRANSACTION;
CREATE TABLE dataset_rows (
	dataset TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (dataset, position)
);
CREATE TABLE datasets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	description TEXT, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
CREATE TABLE evalfleet_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);
INSERT INTO "evalfleet_version" VALUES('0001');
CREATE TABLE examples (
	experiment INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (experiment, position)
);
INSERT INTO "examples" VALUES(1,0,'a','{"id":"a","inputs":{"query":"Capital of France?"},"outputs":{"reference":"Paris"},"metadata":{"id":"a","said":"Paris"},"query":"Capital of France?","recorded":"Paris","contexts":{"reference":["Paris"]}}');
INSERT INTO "examples" VALUES(1,1,'b','{"id":"b","inputs":{"query":"法国的首都？"},"outputs":{"reference":"巴黎"},"metadata":{"id":"b","said":"里昂"},"query":"法国的首都？","recorded":"里昂","contexts":{"reference":["巴黎"]}}');
INSERT INTO "examples" VALUES(1,2,'c','{"id":"c","inputs":{"query":"Capital of Peru?"},"outputs":{"reference":""},"metadata":{"id":"c","said":"Lima"},"query":"Capital of Peru?","recorded":"Lima"}');
INSERT INTO "examples" VALUES(2,0,'a','{"id":"a","inputs":{"query":"Capital of France?"},"outputs":{"reference":"Paris"},"metadata":{"id":"a","said":"Paris"},"query":"Capital of France?","recorded":"Paris","contexts":{"reference":["Paris"]}}');
INSERT INTO "examples" VALUES(2,1,'b','{"id":"b","inputs":{"query":"法国的首都？"},"outputs":{"reference":"巴黎"},"metadata":{"id":"b","said":"里昂"},"query":"法国的首都？","recorded":"里昂","contexts":{"reference":["巴黎"]}}');
INSERT INTO "examples" VALUES(2,2,'c','{"id":"c","inputs":{"query":"Capital of Peru?"},"outputs":{"reference":""},"metadata":{"id":"c","said":"Lima"},"query":"Capital of Peru?","recorded":"Lima"}');
CREATE TABLE experiments (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	ready BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT, 
	note TEXT, 
	"plan" TEXT NOT NULL, 
	dataset_digest TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	finished_at DOUBLE, 
	total INTEGER NOT NULL, 
	done INTEGER NOT NULL, 
	errored INTEGER NOT NULL, 
	lease_epoch INTEGER NOT NULL, 
	lease_owner TEXT, 
	lease_until DOUBLE, 
	cancel_requested BOOLEAN NOT NULL, 
	partial BOOLEAN NOT NULL, 
	pinned BOOLEAN NOT NULL, 
	budget DOUBLE, 
	at_risk DOUBLE NOT NULL, 
	parent TEXT, 
	baseline_id TEXT, 
	verdict TEXT, 
	summary TEXT, 
	UNIQUE (id)
);
INSERT INTO "experiments" VALUES(1,'complete','released','c9228d373016ca3aff16dea4',1,'completed',NULL,NULL,'{"spec":{"name":"released","description":null,"metadata":{},"dataset":{"path":"d.csv","name":null,"id":null,"inputs":null,"lists":{},"encoding":null,"delimiter":null,"sheet":null},"query":null,"models":{"grader":{"rpm":null,"max_in_flight":null,"quota":null,"timeout":600.0,"model":"grader","base_url":"http://127.0.0.1:18777/v1","api_key_env":null,"api_key_function":null,"api":"chat","tpm":null,"params":{},"price":{"input":1.0,"output":2.0,"cached_input":null}}},"target":{"model":null,"column":"said","function":null,"http":null,"response":null,"system":null,"prompt":null,"tools":[],"max_turns":8,"self_assessment":false,"timeout":600.0},"contexts":{},"split":"last_turn","judge":"grader","embedder":null,"evaluators":["exact_match","chrf","completeness"],"repetitions":1,"concurrency":null,"priority":0,"retries":8,"patience":600.0,"budget":null,"max_errors":0.5,"gate":[{"metric":"exact_match","mean":0.3,"pass_rate":null,"min":null,"max_drop":null,"corpus":false}],"baseline":"previous","schedule":null,"notify":null,"keep":null},"steps":[{"key":"exact_match","evaluator":"exact_match","options":{"key":"exact_match"},"version":1,"metrics":[{"key":"exact_match","kind":"boolean","higher_is_better":true,"threshold":null,"low":0.0,"high":1.0,"bands":null,"passing_labels":null,"corpus":null}],"models":[],"contexts":{}},{"key":"chrf","evaluator":"chrf","options":{"key":"chrf"},"version":1,"metrics":[{"key":"chrf","kind":"number","higher_is_better":true,"threshold":0.5,"low":0.0,"high":1.0,"bands":"unit","passing_labels":null,"corpus":{"metric":"chrf","options":{"word_order":0,"lowercase":false}}}],"models":[],"contexts":{}},{"key":"completeness","evaluator":"completeness","options":{"key":"completeness","judge":"grader"},"version":1,"metrics":[{"key":"completeness","kind":"number","higher_is_better":true,"threshold":4.0,"low":1.0,"high":5.0,"bands":"judge","passing_labels":null,"corpus":null}],"models":["grader"],"contexts":{}}],"code_dir":".","functions":[],"reuse_judgements":true,"reuse_answers":false,"calls_target":true}','9245862141069e65ccc6f728',1.79827402234201145169e+09,1.79827402234700012206e+09,1.79827402364999055866e+09,3,3,1,1,NULL,NULL,0,0,0,NULL,0.0,NULL,NULL,'pass','{"id":"complete","name":"released","status":"completed","reason":null,"items":{"total":3,"done":3,"errored":1},"repetitions":1,"max_errors":0.5,"answers":{"empty":0,"refused":0,"truncated":0},"metrics":{"exact_match":{"kind":"boolean","scored":2,"errored":1,"mean":0.5,"ci95":[0.09453120573423074,0.9054687942657693],"min":0.0,"max":1.0,"pass_rate":0.3333333333333333,"pass_at_k":null,"pass_all_k":null,"threshold":null,"higher_is_better":true,"labels":{},"corpus":null},"chrf":{"kind":"number","scored":2,"errored":1,"mean":0.5,"ci95":[0.09453120573423074,0.9054687942657693],"min":0.0,"max":1.0,"pass_rate":0.3333333333333333,"pass_at_k":null,"pass_all_k":null,"threshold":0.5,"higher_is_better":true,"labels":{},"corpus":{"score":90.28571428571428,"signature":"nrefs:1|case:mixed|eff:yes|nc:6|nw:0|space:no|version:2.6.0"}},"completeness":{"kind":"number","scored":2,"errored":1,"mean":3.5,"ci95":[1.0,5.0],"min":3.0,"max":4.0,"pass_rate":0.3333333333333333,"pass_at_k":null,"pass_all_k":null,"threshold":4.0,"higher_is_better":true,"labels":{},"corpus":null}},"summary_metrics":{},"pairwise":null,"errors":[{"step":"chrf","cause":"this row lacks the context ''reference''","count":1},{"step":"completeness","cause":"this row lacks the context ''reference''","count":1},{"step":"exact_match","cause":"this row lacks the context ''reference''","count":1}],"latency":null,"models":{},"usage":{"calls":2,"input_tokens":379,"output_tokens":30,"cost":0.000439,"target":{"calls":0,"input_tokens":0,"output_tokens":0,"cost":0.0,"models":{}},"judges":{"calls":2,"input_tokens":379,"output_tokens":30,"cost":0.000439,"models":{"grader":2}}},"gate":{"verdict":"pass","reason":null,"baseline":null,"rules":[{"metric":"exact_match","rule":"mean","bar":0.3,"corpus":false,"title":"exact_match: mean at least 0.3","verdict":"pass","message":"0.500 over 2/3 items. With the 1 that errored anywhere from 0 to 1, it would be 0.333 to 0.667.","observed":0.5,"bounds":[0.33333333333333337,0.6666666666666666],"examples_needed":null,"offenders":[]}]}}');
INSERT INTO "experiments" VALUES(2,'queued','released','d3aaa35e31c1a0b5df160424',1,'queued',NULL,NULL,'{"spec":{"name":"released","description":null,"metadata":{},"dataset":{"path":"d.csv","name":null,"id":null,"inputs":null,"lists":{},"encoding":null,"delimiter":null,"sheet":null},"query":null,"models":{"grader":{"rpm":null,"max_in_flight":null,"quota":null,"timeout":600.0,"model":"grader","base_url":"http://127.0.0.1:18777/v1","api_key_env":null,"api_key_function":null,"api":"chat","tpm":null,"params":{},"price":{"input":1.0,"output":2.0,"cached_input":null}}},"target":{"model":null,"column":"said","function":null,"http":null,"response":null,"system":null,"prompt":null,"tools":[],"max_turns":8,"self_assessment":false,"timeout":600.0},"contexts":{},"split":"last_turn","judge":"grader","embedder":null,"evaluators":["exact_match","chrf"],"repetitions":1,"concurrency":null,"priority":0,"retries":8,"patience":600.0,"budget":null,"max_errors":0.5,"gate":[{"metric":"exact_match","mean":0.3,"pass_rate":null,"min":null,"max_drop":null,"corpus":false}],"baseline":"previous","schedule":null,"notify":null,"keep":null},"steps":[{"key":"exact_match","evaluator":"exact_match","options":{"key":"exact_match"},"version":1,"metrics":[{"key":"exact_match","kind":"boolean","higher_is_better":true,"threshold":null,"low":0.0,"high":1.0,"bands":null,"passing_labels":null,"corpus":null}],"models":[],"contexts":{}},{"key":"chrf","evaluator":"chrf","options":{"key":"chrf"},"version":1,"metrics":[{"key":"chrf","kind":"number","higher_is_better":true,"threshold":0.5,"low":0.0,"high":1.0,"bands":"unit","passing_labels":null,"corpus":{"metric":"chrf","options":{"word_order":0,"lowercase":false}}}],"models":[],"contexts":{}}],"code_dir":".","functions":[],"reuse_judgements":true,"reuse_answers":false,"calls_target":true}','9245862141069e65ccc6f728',1.79827402487299728393e+09,NULL,NULL,3,0,0,0,NULL,NULL,0,0,0,NULL,0.0,NULL,NULL,NULL,NULL);
CREATE TABLE items (
	experiment INTEGER NOT NULL, 
	item INTEGER NOT NULL, 
	done BOOLEAN NOT NULL, 
	errored BOOLEAN NOT NULL, 
	answer_id TEXT NOT NULL, 
	error TEXT, 
	empty BOOLEAN NOT NULL, 
	refused BOOLEAN NOT NULL, 
	truncated BOOLEAN NOT NULL, 
	latency DOUBLE, 
	model TEXT, 
	reuse_key TEXT, 
	answer TEXT NOT NULL, 
	PRIMARY KEY (experiment, item)
);
INSERT INTO "items" VALUES(1,0,1,0,'2225a8c03a792504e602b9eb',NULL,0,0,0,NULL,NULL,NULL,'{"response":"Paris","outputs":{"output":"Paris"}}');
INSERT INTO "items" VALUES(1,1,1,0,'623011131972be4ccac2d549',NULL,0,0,0,NULL,NULL,NULL,'{"response":"里昂","outputs":{"output":"里昂"}}');
INSERT INTO "items" VALUES(1,2,1,1,'9c8aa8a747f568c22446f496',NULL,0,0,0,NULL,NULL,NULL,'{"response":"Lima","outputs":{"output":"Lima"}}');
CREATE TABLE notices (
	"key" TEXT NOT NULL, 
	url_env TEXT NOT NULL, 
	experiment INTEGER, 
	lease_epoch INTEGER, 
	body TEXT, 
	attempts INTEGER NOT NULL, 
	due DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE receipts (
	experiment INTEGER NOT NULL, 
	batch TEXT NOT NULL, 
	PRIMARY KEY (experiment, batch)
);
CREATE TABLE scores (
	experiment INTEGER NOT NULL, 
	item INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	step TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	value DOUBLE, 
	label TEXT, 
	error TEXT, 
	statistics TEXT, 
	reuse_key TEXT, 
	data TEXT NOT NULL, 
	PRIMARY KEY (experiment, item, "key")
);
INSERT INTO "scores" VALUES(1,0,'exact_match','exact_match','passed',1.0,NULL,NULL,NULL,NULL,'{"key":"exact_match","value":true,"reason":"It equals the reference.","outcome":"passed","rating":"exceptional","context":{"reference":["Paris"]}}');
INSERT INTO "scores" VALUES(1,0,'chrf','chrf','passed',1.0,NULL,NULL,'[5, 5, 5, 4, 4, 4, 3, 3, 3, 2, 2, 2, 1, 1, 1, 0, 0, 0, 1]',NULL,'{"key":"chrf","value":1.0,"statistics":[5,5,5,4,4,4,3,3,3,2,2,2,1,1,1,0,0,0,1],"outcome":"passed","rating":"exceptional","threshold":0.5,"context":{"reference":["Paris"]}}');
INSERT INTO "scores" VALUES(1,1,'exact_match','exact_match','failed',0.0,NULL,NULL,NULL,NULL,'{"key":"exact_match","value":false,"reason":"It differs from the reference.","outcome":"failed","rating":"unacceptable","context":{"reference":["巴黎"]}}');
INSERT INTO "scores" VALUES(1,1,'chrf','chrf','failed',0.0,NULL,NULL,'[2, 2, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]',NULL,'{"key":"chrf","value":0.0,"statistics":[2,2,0,1,1,0,0,0,0,0,0,0,0,0,0,0,0,0,1],"outcome":"failed","rating":"unacceptable","threshold":0.5,"context":{"reference":["巴黎"]}}');
INSERT INTO "scores" VALUES(1,2,'exact_match','exact_match','errored',NULL,NULL,'this row lacks the context ''reference''',NULL,NULL,'{"key":"exact_match","reason":"this row lacks the context ''reference''","error":"this row lacks the context ''reference''","diagnostics":[{"severity":"error","message":"this row lacks the context ''reference''"}],"outcome":"errored","rating":"inconclusive"}');
INSERT INTO "scores" VALUES(1,2,'chrf','chrf','errored',NULL,NULL,'this row lacks the context ''reference''',NULL,NULL,'{"key":"chrf","reason":"this row lacks the context ''reference''","error":"this row lacks the context ''reference''","diagnostics":[{"severity":"error","message":"this row lacks the context ''reference''"}],"outcome":"errored","rating":"inconclusive","threshold":0.5}');
INSERT INTO "scores" VALUES(1,2,'completeness','completeness','errored',NULL,NULL,'this row lacks the context ''reference''',NULL,NULL,'{"key":"completeness","reason":"this row lacks the context ''reference''","error":"this row lacks the context ''reference''","diagnostics":[{"severity":"error","message":"this row lacks the context ''reference''"}],"outcome":"errored","rating":"inconclusive","threshold":4.0}');
INSERT INTO "scores" VALUES(1,0,'completeness','completeness','failed',3.0,NULL,NULL,NULL,'6e8cbb58fc6eaf2755b8d690','{"key":"completeness","value":3,"reason":"Simulated: no model read this.","metadata":{"judge":"simulated/grader","prompt_version":1,"input_tokens":190,"output_tokens":15,"duration":0.041},"outcome":"failed","rating":"average","threshold":4.0,"context":{"reference":["Paris"]}}');
INSERT INTO "scores" VALUES(1,1,'completeness','completeness','passed',4.0,NULL,NULL,NULL,'c6af80f934442ab035efbba9','{"key":"completeness","value":4,"reason":"Simulated: no model read this.","metadata":{"judge":"simulated/grader","prompt_version":1,"input_tokens":189,"output_tokens":15,"duration":0.002},"outcome":"passed","rating":"good","threshold":4.0,"context":{"reference":["巴黎"]}}');
CREATE TABLE slots (
	name TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	taken_until DOUBLE NOT NULL, 
	starting TEXT, 
	claimed_at DOUBLE, 
	failure TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE usage (
	experiment INTEGER NOT NULL, 
	role TEXT NOT NULL, 
	model TEXT NOT NULL, 
	calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	unpriced_calls BIGINT NOT NULL, 
	retries BIGINT NOT NULL, 
	throttled BIGINT NOT NULL, 
	cost DOUBLE NOT NULL, 
	charged DOUBLE NOT NULL, 
	waited DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	PRIMARY KEY (experiment, role, model)
);
INSERT INTO "usage" VALUES(1,'judge','grader',2,379,30,0,0,0,4.39000000000000045567e-04,4.39000000000000045567e-04,0.0322818089998691,4.36087000007319147698e-02);
CREATE INDEX ix_experiments_name ON experiments (name);
CREATE INDEX examples_by_id ON examples (experiment, id);
CREATE INDEX items_by_reuse_key ON items (reuse_key) WHERE reuse_key IS NOT NULL;
CREATE INDEX scores_by_reuse_key ON scores (reuse_key) WHERE reuse_key IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('experiments',2);
COMMIT;
