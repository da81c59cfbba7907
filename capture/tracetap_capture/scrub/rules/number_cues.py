"""The words that tell what a number is, in English, Chinese and Russian. `Cues` explains the notation."""

import re

from tracetap_capture.scrub.words import Cues

OTHER = "other"  # Something impersonal. Next to a number, it outranks the personal cues farther off.
CALL = "call"  # A phone, by a word that has other meanings too, and so must stand closer.
HINT = "hint"  # A phone only if it is also written like one, and nothing impersonal is named.

NUMBER_CUES = Cues(
    {
        "phone": """phone*, telephon*, tel, telefon*, téléphone, tél, mobile*, mob, cell, cellphone*,
            cellular, landline, fax, hotline, helpline, whatsapp, wechat, viber, telegram, sms, msisdn,
            voicemail, callback number, caller id, contact number, contact no, my number, his number,
            her number, our number, your number, their number, new number, old number, home number,
            work number, office number, direct line, call me, call us, call him, call her, call them,
            call back, text me, text him, text her, ring me, reach me, reach us, reach him, reach her,
            reached at, reached on, reachable, contact me,
            电话, 電話, 手机, 手機, 座机, 固话, 传真, 热线, 联系方式, 联络, 致电, 来电, 回电, 拨打, 微信,
            短信, 分机,
            телефон*, тел, моб, мобильн*, сотов*, факс*, звон*, позвон*, перезвон*, дозвон*, созвон*,
            ватсап*, вотсап*, вайбер*, телеграм*, смс, мой номер, его номер, ее номер, новый номер,
            для связи""",
        CALL: """call, calling, called, dial*, ring, rang, contact*, reach you, reach them, answering,
            message, texts, get hold, be reached, texted, text to, desk, office, ph, this number,
            that number, the number is, m:, t:, p:, line is,
            联系, 号码, 打给, 打, 拨, 找我, 加我,
            набер*, набрать, связ*, свяж*, контакт*, по номеру, на номер, с номера""",
        HINT: """number, home, work, registered, direct, bookings, recipient,
            номер, номера""",
        "card": """card*, creditcard*, cc, ccn, pan, visa, mastercard, amex, american express, maestro,
            jcb, unionpay, diners, debit,
            卡, 银联,
            карт, карта, карты, карте, карту, картой, карточк*, кредитк*""",
        "account": """account number, account no, account #, acct, a/c, bank account, checking, savings,
            routing, sort code, iban,
            银行账号, 银行账户, 收款账号, 收款账户, 公积金,
            счет, счета, счету, р/с""",
        "passport": """passport*, pasport*,
            护照, 護照, 通行证,
            паспорт*, загран*, серия, серии""",
        "id": """ssn, ss #, ss#, social security, social, itin, tin, tax id, taxpayer, tax number,
            national id, national insurance, nino, nhs, medicare, aadha*, id card, idcard, id number,
            id no, identity, identification, citizen*, resident id, personal id, personal number,
            driver's licen*, drivers licen*, driver licen*, driving licen*, inn, snils, sfz, cpf, dni,
            pesel,
            身份证, 身份證, 身份号, 证件, 证号, 社保, 医保, 驾驶证, 驾照, 税号, 公民身份,
            инн, снилс*, налогоплательщик*, налогов*, индивидуальный номер, страховой номер,
            страхового свидетельства, страховое свидетельство, пенсионн*, лицевой счет, лицевого счета,
            полис, полиса, омс, огрнип, водительск*, удостовер*""",
        OTHER: """order*, invoice*, tracking, track, shipment, parcel, ticket, ref, reference,
            transaction id, txn, serial, id", id=, id:, part, number of, model, case, flight, sku,
            isbn, issn, ean, upc, gtin, barcode, doi, pmid, version, build, commit, bug, cve, issue, job,
            batch, pid, port, seed, nonce, hash, checksum, crc, mod, modulo, prime, factor*, multipl*,
            divide*, sum, product, sqrt, timestamp, time, ts, epoch, unix, date, created, updated,
            expires, cursor, offset, size, bytes, memory, length, count, total, amount, balance, price,
            cost, revenue, population, views, limit, max, min, line, row, error, code,
            订单, 单号, 流水, 编号, 序列号, 批次, 工单, 发票, 条码, 条形码, 货号, 版本, 时间戳, 金额,
            余额, 价格, 营收, 收入, 人口, 销量, 总计, 等于, 乘以, 代码, 显卡, 卡车, 打印, 打开, 打包,
            заказ*, накладн*, трек*, артикул*, отправлени*, посылк*, заявк*, обращени*, договор*,
            квитанц*, серийн*, штрих*, верси*, сумм*, баланс*, цена, стоимост*, выручк*, населени*,
            тираж*, бюджет*, огрн, кпп, бик""",
    }
)

# How many digits a number of each kind can have.
DIGIT_COUNTS = {
    "phone": range(7, 18),
    CALL: range(7, 16),
    HINT: range(7, 13),
    "card": range(12, 20),
    "account": range(8, 23),
    "passport": range(7, 13),
    "id": range(8, 19),
}

# What makes a number a quantity, before and after it.
CURRENCY_SIGNS = ("$", "€", "£", "¥", "￥", "₽")
UNIT = re.compile(
    r"(?i) ?(?:[%€₽元万亿人个次件吨米台条股字倍]|美元|欧元|平方|公里|公斤|公顷|毫秒|秒|块"
    r"|руб|долл|евро|человек|жител|тонн|штук|байт|просмотр|километр|тыс"
    r"|(?:[kmg]i?b|[mnµ]s|km|kg|hz|usd|eur|rub|rmb|км|кг|млн|раза?|bytes|bits|seconds|times|tokens|rows|records"
    r"|items|units|users|people|requests|steps|iterations|dollars|euros|points)\b)"
)
